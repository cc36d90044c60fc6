"""Start one contender at one setting, and watch it work through part of a backlog."""

import re
import statistics
import time
from bisect import bisect
from dataclasses import dataclass

from benchmarks import processes
from benchmarks.contenders.waiting import Entrant
from benchmarks.measures.waiting.backlogs import backlog
from benchmarks.measures.waiting.scenarios import WAIT, Scenario, arranged
from benchmarks.rig import Rig, TrialFailed

WORKERS = 2
WINDOW = 1.2  # Seconds.


@dataclass(frozen=True)
class Sample:
    at_once: int  # In each process.
    rate: float
    mib: float
    # The cores that each kept busy, which show what held the rate back.
    worker_cores: float
    redis_cores: float
    network_cores: float


def ceiling(at_once: int) -> float:
    return WORKERS * at_once / WAIT


def job_ends(rig: Rig) -> list[float]:
    return sorted(filter(None, rig.ran.times()))


def slope(ends: list[float], first: float, last: float) -> float:
    """Of jobs done against time. Jobs end in waves, so a plain count would depend on where the window cuts them."""
    moments = [first + (last - first) * step / 1000 for step in range(1001)]
    return statistics.linear_regression(moments, [bisect(ends, moment) for moment in moments]).slope


def storing_rate(rig: Rig, window: float) -> float:
    """A job counts once its result has a key in Redis, since a worker may run far ahead of what it has stored."""
    moments, keys, until = [], [], time.monotonic() + window
    while time.monotonic() < until or len(keys) < 2:
        keys.append(rig.redis.dbsize())
        moments.append(time.monotonic())
        time.sleep(0.02)
    return statistics.linear_regression(moments, keys).slope


def start(rig: Rig, entrant: Entrant, at_once: int) -> None:
    rig.env["BENCH_AT_ONCE"] = str(at_once)
    rig.start(WORKERS, *([entrant.flag, str(at_once)] if entrant.flag else []))


def observe(rig: Rig, entrant: Entrant, at_once: int, network: list[int], window: float) -> Sample:
    start(rig, entrant, at_once)
    rig.wait(rig.ran.leading, "the first job to end")
    time.sleep(entrant.warm_up)
    pids = rig.pids()
    assert rig.server.process
    groups = (pids, [rig.server.process.pid], network)
    before = list(map(processes.cpu_seconds, groups))
    first = time.monotonic()
    stored = storing_rate(rig, window) if entrant.contender.keeps_results else None
    time.sleep(max(0, first + window - time.monotonic()))
    last = time.monotonic()
    after = list(map(processes.cpu_seconds, groups))
    cores = [(end - start) / (time.monotonic() - first) for start, end in zip(before, after, strict=True)]
    mib = processes.pss_mib(pids)
    # Failing jobs or a dying worker would otherwise pass for a slow contender.
    if pids - rig.pids() or re.search("Traceback|Error", rig.log.read_text(errors="replace")):
        raise TrialFailed(f"a process ended or logged an error, with {at_once:,} at once\n{rig.log_tail()}")
    rig.kill()
    return Sample(at_once, slope(job_ends(rig), first, last) if stored is None else stored, mib, *cores)


def watch(rig: Rig, entrant: Entrant, scenario: Scenario, at_once: int, window: float = WINDOW) -> Sample:
    jobs = 0
    while True:
        filled = backlog(entrant.contender, at_least=jobs)
        rig.restore(filled.snapshot, filled.jobs)
        with arranged(scenario, rig) as network:
            sample = observe(rig, entrant, at_once, network, window)
        # Workers hold jobs ahead, and once they hold all the rest, they no longer pay for fetching.
        if len(job_ends(rig)) + 2 * WORKERS * at_once < filled.jobs:
            break
        jobs = 2 * filled.jobs
    if not 0 < sample.rate < 1.05 * ceiling(at_once):
        raise TrialFailed(f"{sample.rate:,.0f} jobs a second cannot be right with {at_once:,} at once")
    return sample
