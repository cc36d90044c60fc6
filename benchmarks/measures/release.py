"""This tree against the last release. The machine drifts by more than they differ, so they take many short turns."""

import statistics

from benchmarks.contenders.contender import Contender
from benchmarks.contenders.ours import FORKFETCH, ONE_AT_A_TIME, as_released, using
from benchmarks.measures.drain import steady_rate
from benchmarks.measures.options import drain_rate
from benchmarks.rig import Rig, staged
from benchmarks.rows import Reading, Row, at_least
from benchmarks.trials import Mode, Readings, Trial

TURNS = 40
FRESH_TURNS = 6
TIMES = {"times the drain": "jobs/s", "times the enqueue_many": "enqueues/s"}


def drain_a_copy(rig: Rig) -> float:
    rig.ran.clear_all()
    rig.redis.copy("hidden", "queue:default")
    rig.wait_until_ran(rig.ran.count)
    return steady_rate(rig.ran.times())


def times_as_fast(ours: Rig, theirs: Rig) -> Readings:
    for rig in (ours, theirs):
        rig.enqueue(rig.ran.count)
        rig.redis.rename("queue:default", "hidden")
        rig.start()
        rig.settle()
    orders = [(ours, theirs), (theirs, ours)] * (TURNS // 2)
    rates = [{rig: drain_a_copy(rig) for rig in order} for order in orders]
    return {"times": statistics.median(rate[ours] / rate[theirs] for rate in rates)}


def take_turns(ours: Rig) -> Readings:
    with staged(as_released(ours.contender), ours.ran.count) as theirs:
        return times_as_fast(ours, theirs)


def fill_and_drain_afresh(rig: Rig) -> Readings:
    rig.redis.flushall()
    rig.ran.clear_all()
    seconds = rig.enqueue(rig.ran.count)["seconds"]
    return {"jobs/s": drain_rate(rig), "enqueues/s": rig.ran.count / seconds}


def take_fresh_turns(ours: Rig) -> Readings:
    """For jobs that Redis keeps more of than their entry, so that a copy of the queue would not do."""
    with staged(as_released(ours.contender), ours.ran.count) as theirs:
        orders = [(ours, theirs), (theirs, ours)] * (FRESH_TURNS // 2)
        rates = [{rig: fill_and_drain_afresh(rig) for rig in order} for order in orders]
    return {
        times: statistics.median(rate[ours][unit] / rate[theirs][unit] for rate in rates)
        for times, unit in TIMES.items()
    }


def with_a_result(mode: Mode) -> list[Row]:
    ours = using("result", backlog=20_000)
    trial = Trial("by turns", ours, mode.scaled(ours.backlog), take_fresh_turns)
    return [Reading("a kept result / the last release", unit, trial, at_least(1)) for unit in TIMES]


def by_turns(label: str, ours: Contender, jobs: int) -> Row:
    return Reading(f"{label} / the last release", "times", Trial("by turns", ours, jobs, take_turns), at_least(1))


def plain_drain() -> Row:
    return by_turns("no-op drain", FORKFETCH, 60_000)


def no_slower(mode: Mode) -> list[Row]:
    return [plain_drain(), by_turns("--prefetch 1", ONE_AT_A_TIME, 5000)]
