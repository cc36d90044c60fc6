"""Try chosen contenders on jobs that wait, and print every sample. It is for tuning, so it judges and saves nothing."""

import argparse
import math
import sys
from collections.abc import Collection, Sequence
from functools import partial

from benchmarks.contenders.waiting import ENTRANTS, Entrant
from benchmarks.measures.waiting.scenarios import SCENARIOS, Scenario
from benchmarks.measures.waiting.sweep import fastest, sweep
from benchmarks.measures.waiting.watch import WINDOW, Sample, watch
from benchmarks.rig import TrialFailed, staged
from benchmarks.startup import prepare, unwind_on_signals

LINE = "{:>9} {:>9} {:>6} {:>8} {:>6} {:>8} {:>14}"


def names_among(known: Collection[str], text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"nothing is named {unknown[0]!r}. Pick from {', '.join(known)}.")
    return names


def settings(text: str) -> list[int]:
    numbers = list(map(int, text.split(",")))
    if min(numbers) < 1:
        raise ValueError(text)
    return numbers


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiting", description=__doc__)
    contenders, scenarios = partial(names_among, ENTRANTS), partial(names_among, SCENARIOS)
    parser.add_argument("contenders", type=contenders, metavar="CONTENDER,...", help=", ".join(ENTRANTS))
    parser.add_argument("--scenarios", type=scenarios, default="sleep", metavar="NAME,...", help=", ".join(SCENARIOS))
    parser.add_argument("--at-once", type=settings, metavar="N,...", help="settings to try, in place of a sweep")
    parser.add_argument("--seconds", type=seconds, default=WINDOW, help="how long to watch each, after its warm-up")
    return parser.parse_args()


def show(entrant: Entrant, scenario: Scenario, at_once: Sequence[int] | None, window: float) -> None:
    print(f"\n{scenario.title}: {entrant.contender.name}")
    print(LINE.format("at once", "jobs/s", "MiB", "workers", "Redis", "network", "worker µs/job"), flush=True)
    with staged(entrant.contender, 1) as rig:

        def sample_at(setting: int) -> Sample:
            sample = watch(rig, entrant, scenario, setting, window)
            cores = (f"{share:.0%}" for share in (sample.worker_cores, sample.redis_cores, sample.network_cores))
            figures = (f"{setting:,}", f"{sample.rate:,.0f}", f"{sample.mib:.0f}")
            print(LINE.format(*figures, *cores, f"{sample.worker_cores / sample.rate * 1e6:.1f}"), flush=True)
            return sample

        samples = list(map(sample_at, at_once)) if at_once else sweep(entrant, scenario, sample_at)
    best = fastest(samples)
    print(f"{best.rate:,.0f} jobs/s with {best.at_once:,} at once")


def main() -> int:
    arguments = parse_arguments()
    unwind_on_signals()
    entrants = [ENTRANTS[name] for name in arguments.contenders]
    prepare(entrant.contender for entrant in entrants)
    status = 0
    for name in arguments.scenarios:
        for entrant in entrants:
            try:
                show(entrant, SCENARIOS[name], arguments.at_once, arguments.seconds)
            except (TrialFailed, ChildProcessError) as error:
                print(f"FAILED: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
