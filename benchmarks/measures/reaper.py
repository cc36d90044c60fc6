"""How a pass of the default reaper grows with the backlog, and how long it holds Redis at a time."""

import statistics
import time
from functools import partial

from benchmarks.contenders.ours import forkfetch
from benchmarks.rig import Rig, TrialFailed
from benchmarks.rows import Ratio, Reading, Row, at_most
from benchmarks.trials import Mode, Readings, Trial
from forkfetch.housekeeper.reaper import reap_pass
from forkfetch.redis import Connection, address
from forkfetch.system.settings import Settings

LINEAR = at_most(1.5)  # Of the time per job, where a quadratic pass would show 10.


def one_pass(rig: Rig) -> float:
    rig.redis.rpop("queue:default")  # One lock among them has no job.
    with Connection(address.parse(rig.url)) as connection:
        started = time.monotonic()
        freed = sum(
            lost.held_lock for step in reap_pass(connection, time.time(), Settings.reaper_count) for lost in step
        )
        seconds = time.monotonic() - started
    if freed != 1:
        raise TrialFailed(f"the pass freed {freed} locks, not 1")
    return seconds


def passes(rig: Rig, count: int) -> Readings:
    rig.enqueue(rig.ran.count)
    rig.redis.config_set("slowlog-log-slower-than", 100)
    rig.redis.config_set("slowlog-max-len", 100_000)
    rig.redis.slowlog_reset()
    seconds = statistics.median(one_pass(rig) for _ in range(count))
    holds = sorted(entry["duration"] / 1000 for entry in rig.redis.slowlog_get(100_000))
    return {"µs/job": seconds / rig.ran.count * 1e6, "ms": holds[len(holds) * 99 // 100], "ms at worst": holds[-1]}


def growth(mode: Mode) -> list[Row]:
    ours = forkfetch("unique jobs", app="forkfetch_locks_app")
    jobs, probe = mode.big_backlog // 5, partial(passes, count=mode.rounds)
    big, small = (Trial(f"reaping {count:,}", ours, count, probe, rounds=1) for count in (jobs, jobs // 10))
    return [
        Ratio(f"reaper pass over {big.jobs:,} / {small.jobs:,} unique jobs", "µs/job", big, [small], LINEAR),
        Reading("reaper's hold on Redis, p99", "ms", big),
    ]
