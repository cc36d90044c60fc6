"""The app that the fleet runs, and how its jobs record their starts and ends."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from chaos.journal import Event, RunId
from chaos.terms import Kind
from chaos.working import journal
from forkfetch import App, JobContext, current_job
from forkfetch.runtime import system

app = App(max_dead=10**9)

if os.environ.get("CHAOS_FAR"):  # As on a host of its own, where only the heartbeat tells who is alive.
    system.pid_space = lambda: None

HAS_MIDDLEWARE = journal.writer % 2 == 1  # So that jobs run both with it and without.
_wrapped: ContextVar[tuple[str, ...]] = ContextVar("wrapped", default=())


def note_job(job: JobContext, call_next: Callable[[], object]) -> object:
    _wrapped.set((*_wrapped.get(), job.jid))
    return call_next()


if HAS_MIDDLEWARE:
    app.middleware(note_job)


@app.on_worker_start
async def open_event_loop() -> None:
    """Now, since the soak would take its descriptors for a leak if the first async job did it."""


@contextlib.contextmanager
def recorded(kind: Kind, number: int) -> Iterator[RunId]:
    job = current_job()
    run = RunId(kind, number, job.attempt, os.getpid())
    journal.add(Event.STARTED, *run)
    if HAS_MIDDLEWARE and _wrapped.get() != (job.jid,):
        journal.add(Event.DAMAGED, *run)
    try:
        yield run
    except BaseException:
        journal.add(Event.FAILED, *run)
        raise
    journal.add(Event.SUCCEEDED, *run)
