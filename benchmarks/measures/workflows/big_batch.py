"""Whether ten times the members change what each costs, the producer's memory, or how long Redis is held."""

import time

from benchmarks.contenders.ours import WORKFLOWS
from benchmarks.measures.backlog import SAME_MEMORY
from benchmarks.measures.workflows.holds import holds
from benchmarks.rig import Rig, TrialFailed
from benchmarks.rows import Ratio, Reading, Row, Worst, at_most
from benchmarks.trials import Mode, Readings, Trial
from forkfetch import App, Batch

ROUNDS = 3
COST, HELD, MEMORY = "µs/member", "ms at worst", "bytes of Redis/member"


def the_batch(app: App) -> Batch:
    if (batch := app.find_batch("fan-out")) is None:
        raise TrialFailed("the producer left no batch")
    return batch


def fill_run_and_join(rig: Rig) -> Readings:
    """The workers start once every member is queued, which is the most that Redis can be made to keep."""
    members, app, empty = rig.ran.count - 1, App(redis_url=rig.url), rig.info("memory")["used_memory"]
    with holds(rig) as filling:
        producer = rig.enqueue(members, job="echo")
    with holds(rig) as running:
        rig.start()
        rig.wait_until_ran(members + 1)
        rig.wait(lambda: app.handle("join").status() == "succeeded", "the callback to be acknowledged")
    if (status := the_batch(app).status()).succeeded != members:
        raise TrialFailed(f"the batch ended as {status}")
    *ran, joined = rig.ran.times()
    first, last = min(ran), max(ran)
    return {
        COST: (producer["seconds"] + joined - first) / members * 1e6,
        "µs/member to fill and release": producer["seconds"] / members * 1e6,
        "µs/member to run": (last - first) / members * 1e6,
        "µs/member to join": (joined - last) / members * 1e6,
        HELD: max(filling + running),
        f"{HELD}, to fill and release": max(filling),
        f"{HELD}, to run, join and end": max(running),
        "producer MiB": producer["peak_kib"] / 1024,
        MEMORY: (rig.info("memory")["used_memory_peak"] - empty) / members,
    }


def fill_and_cancel(rig: Rig) -> Readings:
    members = rig.ran.count
    rig.enqueue(members, job="echo")
    batch = the_batch(App(redis_url=rig.url))
    with holds(rig) as cancelling:
        started = time.monotonic()
        batch.cancel()
        seconds = time.monotonic() - started
    if (status := batch.status()).state != "cancelled" or status.failed != members:
        raise TrialFailed(f"the cancel left the batch as {status}")
    return {"s": seconds, HELD: max(cancelling)}


def tenfold(mode: Mode) -> list[Row]:
    many, few = mode.big_backlog // 5, mode.big_backlog // 50
    big, small = (
        Trial(f"batch of {members:,}", WORKFLOWS, members + 1, fill_run_and_join, rounds=ROUNDS)
        for members in (many, few)
    )
    cancelled = Trial(f"cancelling a batch of {few:,}", WORKFLOWS, few, fill_and_cancel, rounds=ROUNDS)
    return [
        Ratio(f"{big.title} / {few:,}, producer's memory", "producer MiB", big, [small], SAME_MEMORY),
        Ratio(f"{big.title} / {few:,}, cost", COST, big, [small], at_most(1.5)),
        *(Worst(f"{trial.title}, hold on Redis", HELD, trial, at_most(20)) for trial in (big, small)),
        Reading(f"{big.title}, peak memory", MEMORY, big),
        Reading(f"{cancelled.title}, time", "s", cancelled),
        Worst(f"{cancelled.title}, hold on Redis", HELD, cancelled),
    ]
