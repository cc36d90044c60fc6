"""Measure forkfetch beside its peers. Exits with 1 if a trial failed; a missed target is only reported."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import report, runner
from benchmarks.chart import chart
from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import NODE_PEERS, PEERS
from benchmarks.measures import MEASURES, NEED_LAST_RELEASE, SELECTIONS, SLOW, drain
from benchmarks.results import Results
from benchmarks.rows import Outcome, outcome
from benchmarks.startup import prepare, unwind_on_signals
from benchmarks.trials import FULL, QUICK, Trial

CHARTED = {contender.name for contender in (FORKFETCH, *PEERS, *NODE_PEERS)}
RESULTS = Path(__file__).with_name("results")


def measure_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if unknown := [name for name in names if name not in MEASURES]:
        raise argparse.ArgumentTypeError(f"no measure is named {unknown[0]!r}. Pick from {', '.join(MEASURES)}.")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, with smaller backlogs")
    parser.add_argument("--only", type=measure_names, metavar="MEASURE,...", help=", ".join(MEASURES))
    return parser.parse_args()


def is_charted(trial: Trial) -> bool:
    return trial.title == drain.TITLE and not trial.latency and trial.contender.name in CHARTED


def write_chart(path: Path, trials: list[Trial], results: Results) -> None:
    rates = {
        trial.contender.name: results.samples[trial.name]["jobs/s"]
        for trial in trials
        if is_charted(trial) and trial.name not in results.failures
    }
    path.unlink(missing_ok=True)  # An older chart must not pass for this run's.
    if rates:
        subtitle = "Bars are medians; lines run from the slowest run to the fastest. This is overhead, not work."
        path.write_text(chart("No-op jobs a second, with 2 workers", subtitle, rates), encoding="utf-8")


def main() -> int:
    arguments = parse_arguments()
    unwind_on_signals()
    mode = QUICK if arguments.quick else FULL
    skipped = sorted(SLOW) if arguments.quick and not arguments.only else []
    names = arguments.only or [name for name in MEASURES if name not in {*skipped, *SELECTIONS}]
    rows = [row for name in names for row in MEASURES[name](mode)]
    trials = list({trial.name: trial for row in rows for trial in row.trials}.values())
    prepare((trial.contender for trial in trials), last_release=not NEED_LAST_RELEASE.isdisjoint(names))

    results = runner.run(rows, mode.rounds)
    outcomes = [outcome(row, results) for row in rows]
    outcomes += [Outcome(name, "left out of quick mode", "", "not measured") for name in skipped]
    print(f"\n{report.spread_table(results)}\n\n{report.outcomes_table(outcomes)}\n")

    # A partial run has a name of its own, so that it never replaces a whole one.
    path = RESULTS / (f"{mode.name}-partial.json" if arguments.only else f"{mode.name}.json")
    contenders = list({trial.contender.name: trial.contender for trial in trials}.values())
    RESULTS.mkdir(exist_ok=True)
    path.write_text(json.dumps(report.document(mode, contenders, results, outcomes), indent=2) + "\n")
    write_chart(path.with_suffix(".svg"), trials, results)
    print(f"Results are in {path}")
    return 1 if results.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
