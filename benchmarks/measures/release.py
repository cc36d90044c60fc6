"""This tree against the last release. The machine drifts by more than they differ, so they take many short turns."""

import statistics

from benchmarks.contenders.ours import FORKFETCH, as_released
from benchmarks.measures.drain import ONE_AT_A_TIME, steady_rate
from benchmarks.rig import Rig, staged
from benchmarks.rows import Reading, Row, at_least
from benchmarks.trials import Mode, Readings, Trial

TURNS = 40


def drain_a_copy(rig: Rig) -> float:
    rig.ran.clear_all()
    rig.redis.copy("hidden", "queue:default")
    rig.wait_until_ran(rig.ran.count)
    return steady_rate(rig.ran.times())


def take_turns(ours: Rig) -> Readings:
    with staged(as_released(ours.contender), ours.ran.count) as theirs:
        for rig in (ours, theirs):
            rig.enqueue(rig.ran.count)
            rig.redis.rename("queue:default", "hidden")
            rig.start()
            rig.settle()
        orders = [(ours, theirs), (theirs, ours)] * (TURNS // 2)
        rates = [{rig: drain_a_copy(rig) for rig in order} for order in orders]
    return {"times": statistics.median(rate[ours] / rate[theirs] for rate in rates)}


def no_slower(mode: Mode) -> list[Row]:
    cases = {"no-op drain": (FORKFETCH, 60_000), "--prefetch 1": (ONE_AT_A_TIME, 5000)}
    return [
        Reading(f"{label} / the last release", "times", Trial("by turns", ours, jobs, take_turns), at_least(1))
        for label, (ours, jobs) in cases.items()
    ]
