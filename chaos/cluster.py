"""The fleet on a Cluster: its slot is resharded under load, with and without other faults, and then failed over."""

from functools import partial
from pathlib import Path

from chaos import failover, storm, terms

# The rest need a proxy in front of one server, which a redirected process goes round, or a server that never moves.
_OF_PROCESSES = (
    "kill_worker", "kill_master", "kill_tree", "kill_housekeeper", "kill_keeper", "stop_child", "stop_master",
    "stop_tree", "term_master", "block_log", "flush_scripts",
)  # fmt: skip
# Without those that end their worker, for which a repeat has a cause.
_HARMLESS = [kind for kind in terms.ENQUEUED if kind not in (*terms.POISONS, *terms.TIMED, terms.Kind.POISONED_BATCH)]


def run(folder: Path, *, seed: int, seconds: float, jobs: int, rounds: int) -> bool:
    fleet = partial(
        storm.run, seed=seed, seconds=seconds, jobs=jobs, masters=terms.SETUPS, mutant=None, on_cluster=True
    )
    print("\nResharding alone, where no job may run twice")
    alone = fleet(folder / "alone", faults=round(seconds / 2), kinds=_HARMLESS, fault_names=["reshard"])
    print("\nResharding among other faults")
    mixed = fleet(
        folder / "mixed", faults=round(2 * seconds), kinds=terms.ENQUEUED, fault_names=["reshard", *_OF_PROCESSES]
    )
    print()
    return failover.run(folder / "failover", failover.ON_CLUSTER, rounds=rounds) and alone and mixed
