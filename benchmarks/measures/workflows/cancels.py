"""Cancelling jobs in the middle of a long queue and of a short one. They take turns, so drift falls on both."""

import json
import statistics
import time
from typing import NamedTuple

from benchmarks.contenders.ours import WORKFLOWS
from benchmarks.rig import Rig, TrialFailed, staged
from benchmarks.rows import Ratio, Reading, Row, at_most
from benchmarks.trials import Mode, Readings, Trial
from forkfetch import App, Handle

SHORT = 1000
SAME_TIME = at_most(1.15)  # The room that the backlog measure gives a rate.


class Kind(NamedTuple):
    name: str
    job: str
    sender: str
    cancels: int


WITH_RECORDS = [
    Kind("a job with result_ttl", "echo", "send_many", 60),
    Kind("a job with a caller's jid", "noop", "send_named", 60),
    Kind("a member", "noop", "fan_out", 60),
]
PLAIN = Kind("a plain job", "noop", "send_many", 6)  # Few, since each is a search.
KINDS = [*WITH_RECORDS, PLAIN]


def unit(kind: Kind, backlog: int) -> str:
    return f"µs for {kind.name} among {backlog:,}"


def fill(rig: Rig) -> dict[Kind, list[Handle[object]]]:
    """The jobs on each side have records too, so there are as many records as the queue has jobs."""
    app, handles = App(redis_url=rig.url), {}
    side = (rig.ran.count - sum(kind.cancels for kind in KINDS)) // 2
    rig.enqueue(side, job="echo", sender="send_many")
    for kind in KINDS:
        rig.enqueue(kind.cancels, job=kind.job, sender=kind.sender)
        newest = rig.redis.lrange("queue:default", 0, kind.cancels - 1)
        handles[kind] = [app.handle(json.loads(text)["jid"]) for text in newest]
    rig.enqueue(side, job="echo", sender="send_many")
    if (depth := rig.redis.llen("queue:default")) != rig.ran.count:
        raise TrialFailed(f"the queue has {depth:,} jobs, not {rig.ran.count:,}")
    return handles


def time_cancel(handle: Handle[object]) -> float:
    started = time.perf_counter()
    if not handle.cancel():
        raise TrialFailed(f"the cancel of jid={handle.jid} was refused")
    return (time.perf_counter() - started) * 1e6


def take_turns(long: Rig) -> Readings:
    readings = {}
    with staged(long.contender, SHORT) as short:
        handles = {rig: fill(rig) for rig in (long, short)}
        for kind in KINDS:
            orders = [(long, short), (short, long)] * (kind.cancels // 2)
            turns = [{rig: time_cancel(handles[rig][kind].pop()) for rig in order} for order in orders]
            for rig in (long, short):
                readings[unit(kind, rig.ran.count)] = statistics.median(turn[rig] for turn in turns)
    return readings


def in_any_backlog(mode: Mode) -> list[Row]:
    long = mode.big_backlog // 5
    trial = Trial("cancels by turns", WORKFLOWS, long, take_turns, rounds=1)
    label = f"cancel, backlog of {long:,} / {SHORT:,}"
    return [
        *(
            Ratio(f"{label}, {kind.name}", unit(kind, long), trial, [trial], SAME_TIME, unit(kind, SHORT))
            for kind in WITH_RECORDS
        ),
        *(Reading("cancel by a search", unit(PLAIN, backlog), trial) for backlog in (long, SHORT)),
    ]
