"""Jobs that wait 100 ms, in two processes that each run as many at once as suits the contender best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from benchmarks.contenders.waiting import COROUTINES, NODE_PEERS, PYTHON_PEERS, THREADED_PEERS, THREADS, Entrant
from benchmarks.measures.waiting.running import memory
from benchmarks.measures.waiting.scenarios import SCENARIOS, Scenario
from benchmarks.measures.waiting.sweep import fastest, sweep
from benchmarks.measures.waiting.watch import Sample, watch
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least
from benchmarks.trials import Mode, Readings, Trial

__all__ = ["memory", "side_by_side"]

ROUNDS = 3


@dataclass
class AtItsBest:
    """The first round sweeps. Later ones repeat the best setting, so that one lucky sample cannot decide."""

    entrant: Entrant
    scenario: Scenario
    swept: list[Sample] = field(default_factory=list)

    def __call__(self, rig: Rig) -> Readings:
        sample_at = partial(watch, rig, self.entrant, self.scenario)
        if self.swept:
            return {"jobs/s": sample_at(fastest(self.swept).at_once).rate}
        self.swept = sweep(self.entrant, self.scenario, sample_at)
        best = fastest(self.swept)
        return {
            "jobs/s": best.rate,
            "at once": best.at_once,
            "MiB": best.mib,
            **{f"jobs/s with {sample.at_once} at once": sample.rate for sample in self.swept},
            **{f"MiB with {sample.at_once} at once": sample.mib for sample in self.swept},
        }


def rows_for(scenario: Scenario) -> list[Row]:
    def trials(entrants: Sequence[Entrant]) -> list[Trial]:
        # One job will do, since each sample brings its own backlog.
        return [Trial(scenario.title, one.contender, 1, AtItsBest(one, scenario), rounds=ROUNDS) for one in entrants]

    coroutines, threads = trials([COROUTINES, THREADS])
    python, node, threaded = map(trials, (PYTHON_PEERS, NODE_PEERS, THREADED_PEERS))
    comparisons = [
        ("coroutines / fastest Python peer", "jobs/s", coroutines, python, at_least(4)),
        ("coroutines / BullMQ", "jobs/s", coroutines, node, at_least(1.5)),
        ("threads / Dramatiq or Celery", "jobs/s", threads, threaded, at_least(1.5)),
    ]
    return [Ratio(f"{scenario.title}: {label}", *rest) for label, *rest in comparisons]


def side_by_side(mode: Mode) -> list[Row]:
    return [row for scenario in SCENARIOS.values() for row in rows_for(scenario)]
