"""The memory of a whole tree while every contender has the same number of jobs running."""

import time
from bisect import bisect
from functools import partial

from benchmarks import processes
from benchmarks.contenders.waiting import (
    COROUTINES,
    NODE_PEERS,
    RUST_PEERS,
    SAQ,
    TASKIQ,
    THREADED_PEERS,
    THREADS,
    Entrant,
)
from benchmarks.measures.waiting.watch import WORKERS, job_ends, start
from benchmarks.network.launch import allow_many_sockets
from benchmarks.rig import Rig, TrialFailed
from benchmarks.rows import LOWER, Ratio, Row, below
from benchmarks.trials import Mode, Readings, Trial

AT_ONCE, SECONDS = 500, 3  # So slow that every contender keeps up.
RUNNING = WORKERS * AT_ONCE


def weigh(rig: Rig, entrant: Entrant) -> Readings:
    allow_many_sockets()
    rig.env["BENCH_SECONDS"] = str(SECONDS)
    rig.enqueue(rig.ran.count, job="wait")
    start(rig, entrant, AT_ONCE)
    rig.wait(lambda: job_ends(rig), "any job to end")  # Dramatiq may leave the first until last.
    time.sleep(SECONDS / 2)
    weighed_at, mib = time.monotonic(), processes.pss_mib(rig.pids())
    time.sleep(SECONDS)
    ends = job_ends(rig)
    if not 0.9 * RUNNING < (running := bisect(ends, weighed_at + SECONDS) - bisect(ends, weighed_at)) <= RUNNING:
        raise TrialFailed(f"{running:,} jobs were running, not {RUNNING:,}")
    return {"MiB": mib}


def memory(mode: Mode) -> list[Row]:
    def trial(entrant: Entrant) -> Trial:
        return Trial(f"{RUNNING:,} running", entrant.contender, 8 * RUNNING, partial(weigh, entrant=entrant), rounds=1)

    cases = [
        ("coroutines / Taskiq", COROUTINES, [TASKIQ], below(1)),
        ("coroutines / BullMQ", COROUTINES, NODE_PEERS, below(1)),
        ("coroutines / ChasquiMQ", COROUTINES, RUST_PEERS, LOWER),
        ("coroutines / SAQ", COROUTINES, [SAQ], LOWER),
        ("threads / Dramatiq or Celery", THREADS, THREADED_PEERS, LOWER),
    ]
    return [
        Ratio(f"memory with {RUNNING:,} jobs running: {label}", "MiB", trial(ours), list(map(trial, rivals)), target)
        for label, ours, rivals, target in cases
    ]
