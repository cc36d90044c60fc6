"""What taking turns gives a quiet key, what it costs a drain, and what schedules cost while none is due."""

from dataclasses import replace
from functools import partial

from benchmarks.contenders.contender import Contender
from benchmarks.contenders.ours import forkfetch
from benchmarks.measures import idle
from benchmarks.measures.options import SHARE, between_plain_drains, drain_rate
from benchmarks.rig import Rig, staged
from benchmarks.rows import Ratio, Reading, Row, Worst, at_least, at_most
from benchmarks.trials import Mode, Readings, Trial

BACKLOG = 300_000
FEW, MANY = 10, 100_000
AHEAD, SLOWDOWN = "starts before it", "times as long"


def with_keys(count: int) -> Contender:
    return replace(forkfetch(f"{count:,} fair keys", app="forkfetch_fair_app"), env={"BENCH_KEYS": str(count)})


def behind_a_backlog(rig: Rig) -> Readings:
    """Job 0 is enqueued last. There is one worker, so that the order of starts is that of the fetches."""
    rig.enqueue(rig.ran.count - 1, first=1)
    rig.enqueue(1, sender="send_for_another_key")
    rig.start(1)
    rig.wait_until_ran(1)
    rig.kill()
    quiet, *others = rig.ran.times()
    return {AHEAD: sum(0 < started < quiet for started in others)}


def between_drains_of_few(many: Rig) -> Readings:
    with staged(with_keys(FEW), many.ran.count) as before, staged(with_keys(FEW), many.ran.count) as after:
        for rig in (before, many, after):
            rig.enqueue(rig.ran.count)
        first, rate, last = map(drain_rate, (before, many, after))
    return {SLOWDOWN: (first + last) / 2 / rate, "jobs/s": rate}


def watch_schedules(rig: Rig, count: int, seconds: float) -> Readings:
    rig.enqueue(count, sender="schedule")
    return idle.watch_idle(rig, 2, seconds)


def turns(mode: Mode) -> list[Row]:
    jobs = mode.scaled(1_000_000)
    quiet = Trial("a quiet key", with_keys(1), jobs + 1, behind_a_backlog, rounds=1)
    share = Trial("share", with_keys(FEW), mode.scaled(BACKLOG), between_plain_drains)
    many = Trial("against few", with_keys(MANY), BACKLOG, between_drains_of_few)
    return [
        Worst(f"another key's job behind {jobs:,} of one", AHEAD, quiet, at_most(2)),
        Reading(f"a drain of {FEW} fair keys", SHARE, share, at_least(0.4)),
        Reading(f"a drain of {MANY:,} fair keys / of {FEW}", SLOWDOWN, many, at_most(1.5)),
    ]


def schedules(mode: Mode) -> list[Row]:
    many, none = (
        Trial(f"{count:,} schedules", with_keys(1), 1, partial(watch_schedules, count=count, seconds=20), rounds=1)
        for count in (mode.scaled(MANY), 0)
    )
    return [
        Ratio(f"{many.title} that are not due / none", "commands/s", many, [none], at_most(1.1)),
        Reading("with those schedules, CPU of the whole tree", "% of a core", many),
        Reading("with none, CPU of the whole tree", "% of a core", none),
    ]
