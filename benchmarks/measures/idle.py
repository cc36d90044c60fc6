"""What a fleet costs while it has nothing that it can run."""

import time
from functools import partial

from benchmarks import processes
from benchmarks.contenders.ours import FORKFETCH, forkfetch
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Reading, Row, at_most, below
from benchmarks.trials import Mode, Readings, Trial

WATCH = 6  # Seconds: several heartbeats.
WAITERS = 10_000


def watch(rig: Rig, seconds: float) -> Readings:
    pids = rig.pids()
    commands, cpu = rig.redis_commands(), processes.cpu_seconds(pids)
    time.sleep(seconds)
    return {
        "commands/s": (rig.redis_commands() - commands) / seconds,
        "% of a core": (processes.cpu_seconds(pids) - cpu) / seconds * 100,
    }


def watch_idle(rig: Rig, workers: int, seconds: float) -> Readings:
    rig.start(workers)
    rig.warm_up()
    return watch(rig, seconds)


def watch_waiters(rig: Rig, seconds: float) -> Readings:
    rig.enqueue(rig.ran.count, job="hold")
    rig.start()
    # One job holds the only permit. The rest leave the queue to wait for it.
    rig.wait(lambda: not rig.redis.exists("queue:default"), "the jobs to reach the limit")
    rig.settle()
    readings = watch(rig, seconds)
    rig.release()
    rig.wait_until_ran(rig.ran.count)
    return readings


def big_fleet(mode: Mode) -> list[Row]:
    probe = partial(watch_idle, workers=32, seconds=WATCH * mode.scale)
    trial = Trial("32 idle workers", FORKFETCH, 1, probe, rounds=1)
    return [
        Reading("idle with 32 workers, Redis", "commands/s", trial, below(25)),
        Reading("idle with 32 workers, CPU of the whole tree", "% of a core", trial, below(1)),
    ]


def waiting_on_a_limit(mode: Mode) -> list[Row]:
    ours, seconds = forkfetch("with a limit", app="forkfetch_locks_app"), WATCH * mode.scale
    waiting = Trial("jobs waiting", ours, WAITERS + 1, partial(watch_waiters, seconds=seconds), rounds=1)
    idle = Trial("no jobs waiting", ours, 1, partial(watch_idle, workers=2, seconds=seconds), rounds=1)
    return [Ratio(f"{WAITERS:,} jobs waiting on a limit / idle", "commands/s", waiting, [idle], at_most(2))]
