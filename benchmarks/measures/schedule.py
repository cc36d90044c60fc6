"""How late delayed jobs start, and whether a million that are due at once hold up Redis or the heartbeat."""

import random
import time
from functools import partial

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.rig import Rig
from benchmarks.rows import Reading, Row, below
from benchmarks.trials import Mode, Readings, Trial
from forkfetch import App
from forkfetch.system.settings import Settings

JOB = "benchmarks.apps.forkfetch_app.noop"
LATEST = "ms late at worst"


def lateness(rig: Rig, delay: float, gap: float) -> Readings:
    rig.start()
    rig.settle()
    app, due = App(redis_url=rig.url), []
    for n in range(rig.ran.count):
        time.sleep(gap * random.uniform(1, 1.5))
        due.append(time.monotonic() + delay)
        app.enqueue(JOB, args=(n,), delay=delay)
    rig.wait_until_ran(rig.ran.count)
    return {LATEST: max(ran - at for ran, at in zip(rig.ran.times(), due, strict=True)) * 1000}


def all_due(rig: Rig) -> Readings:
    rig.enqueue(rig.ran.count, sender="send_many_later")
    rig.start()
    rig.wait(lambda: rig.redis.scard("processes"), "the first heartbeat")
    (identity,) = rig.redis.smembers("processes")
    waits, silences = [], []

    def look() -> int:
        asked = time.monotonic()
        beat = rig.redis.hget(identity, "beat")
        waits.append((time.monotonic() - asked) * 1000)
        silences.append(time.time() - float(beat or 0))
        return rig.ran.leading()

    while (done := look()) < rig.ran.count:
        rig.wait(lambda: look() > done, "due jobs to run")
    times = rig.ran.times()
    return {
        "jobs/s": len(times) / (max(times) - min(times)),
        "ms at worst": max(waits),
        "s between beats at worst": max(silences),
    }


def due_jobs(mode: Mode) -> list[Row]:
    ahead = Trial("due in 1 s", FORKFETCH, mode.scaled(100), partial(lateness, delay=1, gap=0.02), rounds=1)
    # The gap lets the housekeeper fall into its longest sleep.
    sudden = Trial("due in 1 ms", FORKFETCH, mode.scaled(6), partial(lateness, delay=0.001, gap=2), rounds=1)
    crowd = Trial("all due", FORKFETCH, mode.big_backlog // 5, all_due, rounds=1)
    label = f"{crowd.jobs:,} due at once"
    return [
        Reading("a job enqueued 1 s ahead", LATEST, ahead, below(100)),
        Reading("a job enqueued 1 ms ahead", LATEST, sudden, below(1000)),
        Reading(f"{label}, rate", "jobs/s", crowd),
        Reading(f"{label}, another client's wait", "ms at worst", crowd, below(100)),
        Reading(f"{label}, heartbeat", "s between beats at worst", crowd, below(1.5 * Settings().beat)),
    ]
