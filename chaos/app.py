"""The app that the fleet runs, and how its jobs record their starts and ends."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar

from chaos.journal import Event, RunId
from chaos.terms import Kind
from chaos.working import UNTIL_STOPPED, journal
from forkfetch import App, JobContext, current_job
from forkfetch.system import portable

ASYNC_STEP = 0.02

app = App()

if os.environ.get("CHAOS_FAR"):  # As on a host of its own, where only the heartbeat tells who is alive.
    portable.pid_space = lambda: None

HAS_MIDDLEWARE = journal.writer % 2 == 1  # So that jobs run both with it and without.
_wrapped: ContextVar[tuple[str, ...]] = ContextVar("wrapped", default=())


class PlannedFailure(Exception):
    pass


def note_job(job: JobContext, call_next: Callable[[], object]) -> object:
    _wrapped.set((*_wrapped.get(), job.jid))
    return call_next()


async def pass_on(job: JobContext, call_next: Callable[[], Awaitable[object]]) -> object:
    return await call_next()


if HAS_MIDDLEWARE:
    if journal.writer % 4 == 3:  # Which puts the plain one inside an async job's task.
        app.middleware(pass_on)
    app.middleware(note_job)


@app.on_worker_start
async def open_event_loop() -> None:
    """Now, since the soak would take its descriptors for a leak if the first async job did it."""


def lane_of(job: JobContext) -> int:
    """Only the worker knows. A wrong answer could hide nothing, since a lane only narrows what is excused."""
    row = getattr(job._run.executor.host, "row", None)
    return row.number + 1 if row else 0


@contextlib.contextmanager
def recorded(kind: Kind, number: int) -> Iterator[RunId]:
    job = current_job()
    run = RunId(kind, number, job.attempt, os.getpid(), lane_of(job))
    journal.add(Event.STARTED, *run)
    if (HAS_MIDDLEWARE and _wrapped.get() != (job.jid,)) or (job.args and job.args[0] != number):
        journal.add(Event.DAMAGED, *run)
    try:
        yield run
    except BaseException:
        journal.add(Event.FAILED, *run)
        raise
    if current_job().jid != job.jid:  # It has a neighbour's context.
        journal.add(Event.DAMAGED, *run)
    journal.add(Event.SUCCEEDED, *run)


async def wait(run: RunId, seconds: float = UNTIL_STOPPED) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        journal.add(Event.WORKING, *run)
        await asyncio.sleep(min(left, ASYNC_STEP))


async def succeed_awaiting(kind: Kind, number: int, seconds: float) -> None:
    """It also counts its worker's tasks, for the soak."""
    with recorded(kind, number) as run:
        await wait(run, seconds)
        journal.add(Event.TASKS, *run._replace(attempt=min(len(asyncio.all_tasks()), 0xFFFF)))
