"""The thread on which one run's `sync_to_async` calls are made, and with them its async queries."""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from forkfetch.django.connections import close_and_forget, close_stale
from forkfetch.django.interrupter import Interrupter
from forkfetch.errors import Interruption

P = ParamSpec("P")
R = TypeVar("R")

_here = threading.local()


def _on_connect(connection: BaseDatabaseWrapper, **_: object) -> None:
    if (thread := getattr(_here, "thread", None)) is not None:
        thread.adopt(connection)


connection_created.connect(_on_connect)


class JobThread(Executor):
    """It starts at the first call, so a run that makes none costs no thread."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._has_ended = False
        self._interrupter = Interrupter({})
        self._overdue: Future[None] | None = None  # Done once the calls that were interrupted have ended.
        self._interruption: Interruption
        self._closed: Future[None] | None = None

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
        self._interrupter.connections[connection.alias] = connection
        if self._overdue and not self._overdue.done():  # It was waiting for a pool, perhaps with many behind it.
            raise self._interruption

    def interrupt(self, interruption: Interruption) -> None:
        """The calls that it has now. Those that the run makes as it unwinds are left to finish."""
        if (pool := self._pool) is not None:
            self._interruption = interruption
            with contextlib.suppress(RuntimeError):  # The run is ending on its own thread, and will call again.
                self._overdue = self._closed or self._then(pool, lambda: None)
                self._interrupter.start(until=self._overdue)

    def end(self) -> Future[None] | None:
        """It closes its connections after the calls that it has, and then exits. None if it never started."""
        self._has_ended = True
        if (pool := self._pool) is not None:
            self._closed = self._then(pool, self._close)
            pool.shutdown(wait=False)
        return self._closed

    @staticmethod
    def _then(pool: Executor, action: Callable[[], None]) -> Future[None]:
        """As no run's work, since the worker drops what a run that timed out had yet to start."""
        return contextvars.Context().run(pool.submit, action)

    def _close(self) -> None:
        self._interrupter.stop()
        self._pool = None  # It refers back to this.
        close_and_forget()
