"""Enqueue jobs and print what that cost: producer APP SENDER JOB FIRST COUNT GAP."""

import importlib
import json
import random
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.apps.work import shared_doubles


def paced(numbers: Iterable[int], gap: float) -> Iterator[int]:
    sent = shared_doubles("sent")
    due = time.monotonic()
    for n in numbers:
        due += gap * random.uniform(0.5, 1.5)  # Uneven, so it cannot fall into step with a poller.
        time.sleep(max(0, due - time.monotonic()))
        sent[n] = time.monotonic()
        yield n


def peak_kib() -> int:
    # Not ru_maxrss, which starts from the size of the process that launched this one.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(app: str, sender: str, job: str, first: str, count: str, gap: str) -> None:
    send = getattr(importlib.import_module(app), sender)
    numbers = range(int(first), int(first) + int(count))
    started = second_at = time.monotonic()

    def timing_the_first() -> Iterator[int]:
        nonlocal second_at
        yield from numbers[:1]
        second_at = time.monotonic()
        yield from numbers[1:]

    send(job, paced(numbers, float(gap)) if float(gap) else timing_the_first())
    ended = time.monotonic()
    times = {"started": started, "seconds": ended - started, "seconds_after_first": ended - second_at}
    print(json.dumps({**times, "peak_kib": peak_kib()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
