"""The thread on which one run's `sync_to_async` calls are made, and with them its async queries."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import ParamSpec, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from forkfetch.django.connections import close_and_forget, close_stale, interrupt_query
from forkfetch.errors import JobTimeout

P = ParamSpec("P")
R = TypeVar("R")

_PAUSE = 0.05

_here = threading.local()


def _on_connect(connection: BaseDatabaseWrapper, **_: object) -> None:
    if (thread := getattr(_here, "thread", None)) is not None:
        thread.adopt(connection)


connection_created.connect(_on_connect)


class JobThread(Executor):
    """It starts at the first call, so a run that makes none costs no thread."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._has_ended = self._timed_out = False
        self._connections: set[BaseDatabaseWrapper] = set()
        self._interrupting = threading.Lock()

    @classmethod
    def for_this_context(cls) -> "JobThread":
        """As Django's ASGI handler does for a request. asgiref's own way needs a task, and gives no way to tidy up."""
        thread, context = cls(), ThreadSensitiveContext()  # type: ignore[no-untyped-call,unused-ignore]
        SyncToAsync.context_to_thread_executor[context] = thread
        SyncToAsync.thread_sensitive_context.set(context)
        return thread

    def submit(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        if self._has_ended:  # For a task that has outlived its job, and that nothing else would tidy up after.
            future = SyncToAsync.single_thread_executor.submit(function, *args, **kwargs)
            SyncToAsync.single_thread_executor.submit(close_stale)
            return future
        if self._pool is None:
            self._pool = ThreadPoolExecutor(1, "forkfetch-django", setattr, (_here, "thread", self))
        return self._pool.submit(function, *args, **kwargs)

    def adopt(self, connection: BaseDatabaseWrapper) -> None:
        self._connections.add(connection)
        if self._timed_out:  # It was waiting for a pool, perhaps with many others behind it.
            raise JobTimeout("the job ran past its timeout")

    def end(self) -> Future[None] | None:
        """It closes its connections after the calls that it has, and then exits. None if it never started."""
        self._has_ended = True
        if self._pool is None:
            return None
        # As no run's work, since the worker drops what a run that timed out had yet to start.
        closed = contextvars.Context().run(self._pool.submit, self._close)
        self._pool.shutdown(wait=False)
        self._pool = None  # It refers back to this.
        return closed

    def interrupt_until(self, closed: Future[None]) -> None:
        """Returns at once, since a cancellation waits for the server."""
        self._timed_out = True
        thread = threading.Thread(target=self._interrupt, args=(closed,), name="forkfetch-django-cancel", daemon=True)
        thread.start()

    def _interrupt(self, closed: Future[None]) -> None:
        while not wait([closed], _PAUSE).done:  # Again and again, as it may be between two queries.
            with self._interrupting:
                for connection in list(self._connections):
                    interrupt_query(connection)

    def _close(self) -> None:
        with self._interrupting:  # Once one is back in a pool, its query is another job's.
            self._connections.clear()
        close_and_forget()
