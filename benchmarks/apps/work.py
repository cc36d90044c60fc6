"""The bodies of the jobs, the same for every contender."""

import mmap
import os
import time
from collections.abc import Iterable
from time import monotonic

# No default: a contender must never fall back to a Redis that the benchmark did not start.
REDIS_URL = os.environ["BENCH_REDIS_URL"]
OPTIONS = os.environ.get("BENCH_OPTIONS", "").split()
KEEPS_RESULTS, RESULT_TTL = "result" in OPTIONS, 600


def shared_doubles(name: str) -> "memoryview[float]":
    with open(os.path.join(os.environ["BENCH_FOLDER"], name), "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


# A no-op job is `ran[n] = monotonic()`. Each job has its own cell, so there is no lock and no system call.
ran = shared_doubles("ran")


def burn(n: int) -> None:
    # CPU time, not wall time: a job that is preempted still owes its whole millisecond.
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass
    ran[n] = monotonic()


def hold(n: int) -> None:
    ran[n] = monotonic()
    while not os.path.exists(os.path.join(os.environ["BENCH_FOLDER"], "released")):
        time.sleep(0.05)


def join(results: Iterable[int]) -> None:
    """A fan-out's callback has the last cell. Each member has one of the others, and returns its number."""
    members = len(ran) - 1
    if (total := sum(results)) != members * (members - 1) // 2:
        raise ValueError(f"The results of {members:,} members add up to {total:,}, so some are missing or wrong.")
    ran[members] = monotonic()
