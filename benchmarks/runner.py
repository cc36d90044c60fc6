"""Run the trials that are compared in rounds of their own, so that a slow minute on the machine falls on them all."""

import subprocess
import sys
import time

from redis import RedisError

from benchmarks.results import Results
from benchmarks.rig import TrialFailed
from benchmarks.rows import Row, number
from benchmarks.trials import Trial


def groups(rows: list[Row]) -> list[list[Trial]]:
    """The trials that rows connect. Rivals are listed best first, so ours go just before them."""
    found: list[dict[str, Trial]] = []
    for row in rows:
        own = {trial.name: trial for trial in row.trials}
        linked = [group for group in found if group.keys() & own.keys()]
        found = [group for group in found if group not in linked]
        found.append({name: trial for group in (*linked, own) for name, trial in group.items()})
    return [
        [trial for trial in reversed(group.values()) if trial.contender.is_ours]
        + [trial for trial in group.values() if not trial.contender.is_ours]
        for group in found
    ]


def schedule(group: list[Trial], rounds: int) -> list[Trial]:
    """Back and forth, so that no contender always comes first."""
    turns = [(turn, trial) for turn in range(rounds) for trial in (reversed(group) if turn % 2 else group)]
    return [trial for turn, trial in turns if turn < (trial.rounds or rounds)]


def run(rows: list[Row], rounds: int) -> Results:
    results = Results()
    order = [trial for group in groups(rows) for trial in schedule(group, rounds)]
    started = time.monotonic()
    for index, trial in enumerate(order, 1):
        if trial.name in results.failures:
            continue
        progress = f"[{index:>3}/{len(order)} {time.monotonic() - started:>3.0f} s] {trial.name} ... "
        print(progress, end="", file=sys.stderr, flush=True)
        try:
            readings = trial.run()
        except (TrialFailed, OSError, RedisError, subprocess.TimeoutExpired) as error:
            results.failures[trial.name] = str(error)
            print(f"FAILED: {error}", file=sys.stderr)
        else:
            results.add(trial, readings)
            unit, value = next(iter(readings.items()))
            print(number(value), unit, file=sys.stderr)
    return results
