"""Starts and cancels workflows: `python -m chaos.flows.producer SEED FLOWS SECONDS KIND...`."""

import sched
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from random import Random
from typing import Any

from chaos import terms
from chaos.app import PlannedFailure
from chaos.flows.jobs import app, call, job_of
from chaos.flows.plans import Plan, PlannedCancel, name_of, plan_for
from chaos.journal import Event
from chaos.terms import Kind
from chaos.working import journal
from forkfetch import Batch, Call, EnqueueError, Handle
from forkfetch.redis.errors import Unavailable

WEIGHTS = {Kind.BATCH: 80, Kind.CHAIN: 50, Kind.SINGLE: 60, Kind.LARGE_BATCH: 2, Kind.POISONED_BATCH: 2}
PAUSE = 0.05
LONGEST_WAIT = 2.5  # For a job to start, before it is cancelled where it is.
LAST_FLOW = 6  # Seconds before the end, since it takes a few, and should meet faults throughout.

Sent = Batch | Handle[Any]


def _calls(plan: Plan) -> Iterator[Call[Any]]:
    yield from (call(member, plan.kind) for member in plan.group.members)
    if plan.is_abandoned:
        raise PlannedFailure


def _enqueue(plan: Plan) -> Sent:
    group = plan.group
    if plan.kind == Kind.SINGLE:
        handle: Handle[Any] = job_of(group.members[0]).enqueue(group.members[0].number, int(plan.kind))
        return handle
    for node in group.members:
        if node.is_duplicate:
            job_of(node).using(delay=terms.DELAY * (node.number % 2)).enqueue(node.number, int(plan.kind))
    then, on_failure = (node and call(node, plan.kind) for node in (group.then, group.on_failure))
    name = name_of(plan.number) if plan.is_named else None
    if plan.kind == Kind.CHAIN:
        return app.chain(*_calls(plan), then=then, on_failure=on_failure, id=name)
    return app.batch(_calls(plan), then=then, on_failure=on_failure, id=name)


def _note(event: Event, plan: Plan, value: int = 0) -> None:
    journal.add(event, plan.kind, plan.number, 1, value=value)


def _status(jid: str) -> str:
    try:
        return app.handle(jid).status()
    except Unavailable:
        return "queued"


def _cancel(plan: Plan, planned: PlannedCancel, sent: Sent) -> None:
    """In a thread, since it may take a search, which reads all the large jobs of the other producers."""
    jid = sent.jid if isinstance(sent, Handle) else name_of(planned.awaits or planned.number)
    give_up_at = time.monotonic() + LONGEST_WAIT
    while planned.awaits and time.monotonic() < give_up_at and _status(jid) == "queued":
        time.sleep(PAUSE)
    time.sleep(planned.after)
    if planned.number != plan.number and jid == name_of(planned.number) and _status(jid) == "unknown":
        return  # It has ended, or its chain has not reached it, so the search would be in vain.
    while True:
        _note(Event.CANCELLING, plan)
        try:
            answer = sent.cancel() if planned.number == plan.number else app.handle(jid).cancel(running=planned.running)
        except Unavailable:
            time.sleep(PAUSE)
        else:
            _note(Event.CANCEL_ANSWERED, plan, answer)
            return


class Producer:
    def __init__(self) -> None:
        self.agenda = sched.scheduler()
        self.threads = ThreadPoolExecutor(16)
        self.cancels: list[Future[None]] = []

    def send(self, plan: Plan, *, is_again: bool = False) -> None:
        _note(Event.OFFERED, plan)
        try:
            sent = _enqueue(plan)
        except (EnqueueError, PlannedFailure) as error:
            if isinstance(error, PlannedFailure) or str(error).startswith("Nothing was enqueued"):
                _note(Event.REFUSED, plan)
            if plan.is_named:
                self.agenda.enter(PAUSE, 0, self.send, (plan,), {"is_again": is_again})
            return
        _note(Event.DUPLICATE if sent.duplicate else Event.CONFIRMED, plan)
        if plan.cancel and not is_again:
            self.cancels.append(self.threads.submit(_cancel, plan, plan.cancel, sent))
        if plan.is_sent_twice and not is_again:  # While it runs, or once it has ended.
            self.agenda.enter(Random(plan.number).choice((0, 0.1, 1)), 0, self.send, (plan,), {"is_again": True})

    def produce(self, random: Random, total: int, seconds: float, kinds: list[Kind]) -> None:
        began, first = time.monotonic(), random.randrange(50_000)  # Since its number decides what a workflow is.
        for turn, kind in enumerate(random.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=total)):
            plan = plan_for(kind, terms.FIRST_FLOW + (first + turn) * terms.NUMBERS_IN_A_FLOW)
            self.agenda.enterabs(began + max(seconds - LAST_FLOW, seconds / 2) * turn / total, 0, self.send, (plan,))
        self.agenda.run()
        for cancel in self.cancels:
            cancel.result()


if __name__ == "__main__":
    seed, flows, duration, *names = sys.argv[1:]
    Producer().produce(Random(f"{seed}/flows"), int(flows), float(duration), [Kind[name] for name in names])
