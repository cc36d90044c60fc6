"""The command line: `python -m chaos`, with `soak`, `failover` and `cluster` beside the chaos run itself."""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from chaos import build, cluster, failover, soak, storm, terms
from chaos.faults import WEIGHTS
from harness.servers import server_binary

Names = tuple[str, ...]

POSITIVE = click.IntRange(min=1)
KINDS = {kind.name.lower(): kind for kind in terms.ENQUEUED}


def conduct(trial: Callable[[Path], bool]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the fleet is cleaned up.
    version = subprocess.run([server_binary(), "--version"], capture_output=True, text=True, check=True).stdout
    folder, began = Path(tempfile.mkdtemp(prefix="forkfetch-chaos-")), time.monotonic()
    print(f"{version.partition(' sha=')[0]}, in {folder}", flush=True)
    if not trial(folder):
        sys.exit(f"\nFAILED. The logs are kept in {folder}.")
    shutil.rmtree(folder)
    print(f"\nPassed in {time.monotonic() - began:.0f} s.")


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@click.option("--seed", type=int, help="Fixes the mix of jobs and the order of faults. Default: a new one.")
@click.option("--jobs", type=POSITIVE, default=64_000, help="Go on until this many are confirmed.")
@click.option("--faults", type=click.IntRange(min=0), default=80, help="Go on until this many are dealt.")
@click.option("--seconds", type=POSITIVE, default=40, help="The time over which both are spread.")
@click.option("--kind", type=click.Choice(list(KINDS)), multiple=True, help="Enqueue only these kinds of job.")
@click.option("--fault", type=click.Choice(list(WEIGHTS)), multiple=True, help="Deal only these faults.")
@click.option("--master", type=click.Choice(list(terms.SETUPS)), multiple=True, help="Start only these masters.")
@click.option("--mutant", type=click.Choice(list(build.MUTANTS)), help="Patch in a bug. The run must then fail.")
@click.pass_context
def main(context: click.Context, seed: int | None, kind: Names, fault: Names, master: Names, **options: Any) -> None:
    """Run a fleet under random faults, and check that it kept its promises."""
    if context.invoked_subcommand is None:
        seed = random.randrange(10**6) if seed is None else seed
        print(f"Seed {seed}")
        kinds = [KINDS[name] for name in kind or KINDS]
        options |= {"fault_names": fault or WEIGHTS, "masters": master or terms.SETUPS}
        conduct(partial(storm.run, seed=seed, kinds=kinds, **options))


@main.command("soak")
@click.option("--seconds", type=click.IntRange(min=10), default=600)
@click.option("--mutant", type=click.Choice(list(build.LEAKS)), help="Patch in a leak. The soak must then fail.")
def run_soak(seconds: int, mutant: str | None) -> None:
    """Check that memory, descriptors, threads, tasks, connections and keys stay flat."""
    conduct(partial(soak.run, seconds=seconds, mutant=mutant))


@main.command("failover")
@click.option("--rounds", type=POSITIVE, default=3)
def run_failover(rounds: int) -> None:
    """Measure what a Sentinel failover loses."""
    conduct(lambda folder: failover.run(folder, failover.UNDER_SENTINEL, rounds=rounds))


@main.command("cluster")
@click.option("--seed", type=int, default=partial(random.randrange, 10**6), show_default="a new one")
@click.option("--jobs", type=POSITIVE, default=64_000, help="For each of the two runs.")
@click.option("--seconds", type=POSITIVE, default=40, help="The length of each.")
@click.option("--rounds", type=click.IntRange(min=0), default=3, help="Of each kind of failover.")
def run_cluster(seed: int, **options: Any) -> None:
    """Reshard a Cluster under the fleet, and measure what its failover loses."""
    print(f"Seed {seed}")
    conduct(partial(cluster.run, seed=seed, **options))


main()
