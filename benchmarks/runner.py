"""Run trials in interleaved rounds, so that a slow minute on the machine falls on every contender."""

import subprocess
import sys
import time

from redis import RedisError

from benchmarks.results import Results
from benchmarks.rig import TrialFailed
from benchmarks.rows import number
from benchmarks.trials import Trial


def schedule(trials: list[Trial], rounds: int) -> list[Trial]:
    repeated = [trial for trial in trials if not trial.once]
    # Back and forth, so that no contender always comes first.
    turns = [(turn, trial) for turn in range(rounds) for trial in (reversed(repeated) if turn % 2 else repeated)]
    order = [trial for turn, trial in turns if turn < (trial.rounds or rounds)]
    return order + [trial for trial in trials if trial.once]


def run(trials: list[Trial], rounds: int) -> Results:
    results = Results()
    order = schedule(trials, rounds)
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
