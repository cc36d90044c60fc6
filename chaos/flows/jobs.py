"""The module that the workflows' masters load. Each job takes its own number, and the kind of its workflow."""

import contextlib
import os
import random
import signal
import time
from collections.abc import Iterator
from typing import Any

from chaos import terms
from chaos.app import PlannedFailure, app, lane_of, recorded, succeed_awaiting, wait
from chaos.flows.plans import Node, name_of, plan_for
from chaos.journal import Event, RunId
from chaos.terms import Kind
from chaos.working import journal, work
from forkfetch import Call, Concurrency, Discard, JobCancelled, JobContext, Requeue, current_job

SAVES = 3  # In each run.

_OPTIONS: dict[str, Any] = {
    "queue": terms.FLOWS_QUEUE,
    "retries": terms.RETRIES,
    "backoff": lambda attempt, error: 0.05,
}
_random = random.SystemRandom()  # Forks would share any other.


def _fail_until(last_failure: int, run: RunId) -> None:
    if run.attempt <= last_failure:
        raise PlannedFailure


def _lot(number: int) -> int:
    """For a choice among jobs. Their own numbers would not do, as each workflow's start alike."""
    return number + number // terms.NUMBERS_IN_A_FLOW


def _fail_some(run: RunId) -> None:
    """Half fail once or twice, and a few every time."""
    _fail_until(terms.RETRIES + 1 if _lot(run.job) % 11 == 0 else _lot(run.job) % 4 - 1, run)


@app.job(**_OPTIONS)
def fast(number: int, flow: int) -> None:
    with recorded(Kind.FAST, number):
        pass


@app.job(**_OPTIONS)
def delayed(number: int, flow: int) -> None:
    with recorded(Kind.DELAYED, number):
        pass


@app.job(**_OPTIONS, result_ttl=86400)
def tracked(number: int, flow: int) -> int:
    with recorded(Kind.TRACKED, number) as run:
        work(run, 0.01)
    return number


@app.job(**_OPTIONS, result_ttl=86400)
async def awaiting(number: int, flow: int) -> int:
    await succeed_awaiting(Kind.ASYNC, number, 0.02)
    return number


@app.job(**_OPTIONS, limits=[Concurrency(terms.CONCURRENCY)])
def limited(number: int, flow: int) -> None:
    with recorded(Kind.LIMITED_MEMBER, number) as run:
        work(run, 0.04)


@app.job(**_OPTIONS)
def flaky(number: int, flow: int) -> None:
    with recorded(Kind.FLAKY, number) as run:
        _fail_until(terms.RETRIES, run)


@app.job(**_OPTIONS)
def doomed(number: int, flow: int) -> None:
    with recorded(Kind.DOOMED, number):
        raise PlannedFailure


@app.job(**_OPTIONS)
def discarded(number: int, flow: int) -> None:
    with recorded(Kind.DISCARDED, number):
        raise Discard


@app.job(**_OPTIONS)
def poison(number: int, flow: int) -> None:
    with recorded(Kind.POISON, number):
        os.kill(os.getpid(), signal.SIGKILL)


@app.job(**_OPTIONS)
def culprit(number: int, flow: int) -> None:
    with recorded(Kind.CULPRIT, number):
        os._exit(3)


def _add(number: int, flow: int) -> Iterator[int]:
    """Yields the checkpoints to store. A third store none, a third resume from theirs, and a third add all again."""
    node = next(node for node in plan_for(flow, terms.flow_of(number)).group.within() if node.number == number)
    job, style = current_job(), _lot(number) % 3
    assert job.batch is not None
    for position in range((job.resume_from or 0) if style == 1 else 0, len(node.adds)):
        group = node.adds[position]
        job.batch.add((call(member, flow) for member in group.members), then=group.then and call(group.then, flow))
        if style:
            yield position + 1


@app.job(**_OPTIONS)
def adding(number: int, flow: int) -> None:
    """It works on after adding, so that a fault can come between that and its success."""
    with recorded(Kind.ADDING, number) as run:
        for value in _add(number, flow):
            current_job().checkpoint(value)
            work(run, 0.01)
        work(run, 0.02)
        _fail_some(run)


@app.job(**_OPTIONS)
async def async_adding(number: int, flow: int) -> None:
    with recorded(Kind.ASYNC_ADDING, number) as run:
        for value in _add(number, flow):
            await current_job().acheckpoint(value)
            await wait(run, 0.02)
        await wait(run, 0.05)
        _fail_some(run)


def _checkpoints(run: RunId) -> Iterator[int]:
    """No two are alike, so each tells which run stored it. The caller has stored one when it asks for the next."""
    journal.add(Event.RESUMED, *run, value=current_job().resume_from or 0)
    for _ in range(SAVES):
        value = _random.randrange(1, 2**52)
        journal.add(Event.SAVING, *run, value=value)
        yield value
        journal.add(Event.SAVED, *run, value=value)


@app.job(**_OPTIONS)
def resuming(number: int, flow: int) -> None:
    with recorded(Kind.RESUMING, number) as run:
        for value in _checkpoints(run):
            work(run, 0.02)
            current_job().checkpoint(value)
        _fail_some(run)


@app.job(**_OPTIONS)
async def async_resuming(number: int, flow: int) -> None:
    with recorded(Kind.ASYNC_RESUMING, number) as run:
        for value in _checkpoints(run):
            await wait(run, 0.05)
            await current_job().acheckpoint(value)
        _fail_some(run)


def _seconds(number: int, flow: int) -> float:
    """One that is sure to be cancelled lasts long enough to show if that does not stop it."""
    cancel = plan_for(flow, terms.flow_of(number)).cancel
    return terms.TIME_TO_STOP + 0.4 if flow == Kind.SINGLE and cancel and cancel.running else 1


@contextlib.contextmanager
def _answering_a_cancel(number: int) -> Iterator[None]:
    """Some let it through, some ask to run again in one of two ways, and the rest return."""
    try:
        yield
    except (JobCancelled, Requeue) as error:
        if answer := (error, Requeue(), PlannedFailure(), None)[_lot(number) % 4]:
            raise answer from None


@app.job(**_OPTIONS)
def long(number: int, flow: int) -> None:
    with recorded(Kind.LONG, number) as run, _answering_a_cancel(number):
        end = time.monotonic() + _seconds(number, flow)
        while time.monotonic() < end:
            work(run, 0.02)
            if run.lane and current_job().stopping:  # Nothing interrupts a thread.
                raise Requeue


@app.job(**_OPTIONS, result_ttl=86400)
async def async_long(number: int, flow: int) -> int:
    with recorded(Kind.ASYNC_LONG, number) as run, _answering_a_cancel(number):
        await wait(run, _seconds(number, flow))
    return number


def _hear(kind: Kind, job: JobContext, outcome: str) -> None:
    """The context is that of the job that ended, so only the worker knows which hook job this is."""
    assert job._run is not None
    hook_job = job._run.job
    run = RunId(kind, job.args[0] + terms.HOOK_JOB_OFFSET, hook_job.attempt, os.getpid(), lane_of(job))
    journal.add(Event.STARTED, *run)
    journal.add(Event.HEARD, *run, value=terms.ending(hook_job.jid, outcome))
    journal.add(Event.SUCCEEDED, *run)


def hear(job: JobContext, outcome: str) -> None:
    _hear(Kind.HOOK_JOB, job, outcome)


async def hear_awaiting(job: JobContext, outcome: str) -> None:
    _hear(Kind.ASYNC_HOOK_JOB, job, outcome)


app.on_finish(hear_awaiting if journal.writer % 3 == 1 else hear)

_JOBS: dict[Kind, Any] = {
    Kind.FAST: fast, Kind.DELAYED: delayed.using(delay=terms.DELAY), Kind.TRACKED: tracked, Kind.ASYNC: awaiting,
    Kind.LIMITED_MEMBER: limited, Kind.FLAKY: flaky, Kind.DOOMED: doomed, Kind.DISCARDED: discarded,
    Kind.POISON: poison, Kind.CULPRIT: culprit, Kind.ADDING: adding, Kind.ASYNC_ADDING: async_adding,
    Kind.RESUMING: resuming, Kind.ASYNC_RESUMING: async_resuming, Kind.LONG: long, Kind.ASYNC_LONG: async_long,
}  # fmt: skip


def job_of(node: Node) -> Any:
    return _JOBS[node.kind].using(jid=name_of(node.number)) if node.is_named else _JOBS[node.kind]


def call(node: Node, flow: int) -> Call[Any]:
    bound: Call[Any] = job_of(node).bind(node.number, int(flow))
    return bound
