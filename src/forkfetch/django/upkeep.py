"""A job treats its connections as a request does."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.connection import BaseConnectionHandler

from forkfetch.api.context import JobContext
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.django.connections import (
    cancel_if_interrupted,
    close_after_interruption,
    close_all,
    close_and_forget,
    close_stale,
)
from forkfetch.django.interrupter import Interrupter
from forkfetch.django.overlap import OverlapUpkeep
from forkfetch.errors import Interruption
from forkfetch.worker.serial.process import SerialWorker


class Upkeep:
    """Idle outside a worker, since a test that drains its jobs keeps its own transaction open."""

    def __init__(self, registry: JobRegistry, per_thread: "Sequence[BaseConnectionHandler[Any]]") -> None:
        self._registry = registry
        self._overlap = OverlapUpkeep(per_thread)
        self._in_worker = self._one_at_a_time = self._used_off_main_thread = False
        self._of_async_jobs: dict[str, BaseDatabaseWrapper] = {}

    def before_start_hooks(self) -> None:
        self._in_worker = True
        connection_created.connect(self._on_connect)
        caches.all()  # They live in context variables. Made inside a job, they would be made anew for each.

    def after_start_hooks(self) -> None:
        self._on_each_thread(close_stale)  # With many jobs at once, none may ever run on these threads.
        for hooks in (self._registry.on_error, self._registry.on_dead):
            hooks[:] = [partial(self._call_hook, hook) for hook in hooks]

    def around_job(self, job: JobContext, call_next: Callable[[], Any]) -> Any:
        if not self._one_at_a_time:
            if not self._in_worker or job._run is None or job._run.executor.host is None:
                return call_next()
            if not isinstance(job._run.executor.host, SerialWorker):
                return self._overlap.around(job._run, call_next)
            self._one_at_a_time = True
        self._on_each_thread(close_stale)
        interrupted = False
        try:
            return call_next()
        except Interruption:
            interrupted = True
            raise
        finally:
            if interrupted:
                self._close_after_interruption()
            else:
                self._on_each_thread(close_stale)

    def stop(self) -> None:
        self._overlap.stop()
        self._on_each_thread(close_all)

    def _call_hook(self, hook: Hook, job: JobContext, error: BaseException) -> Any:
        """Hooks run after the middleware. Where a thread's next job may never come, that cannot tidy up for them."""
        if job._run is None or isinstance(job._run.executor.host, SerialWorker | None):
            return hook(job, error)
        return self._overlap.around_hook(job._run, partial(hook, job, error))

    def _on_connect(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            self._used_off_main_thread = True
            if threading.current_thread() in SyncToAsync.single_thread_executor._threads:
                self._of_async_jobs[connection.alias] = connection
        elif cancel_if_interrupted not in connection.execute_wrappers:  # Only the main thread is raised in.
            connection.execute_wrappers.insert(0, cancel_if_interrupted)  # Django pops the project's from the end.

    def _on_each_thread(self, action: Callable[[], None]) -> None:
        action()
        if self._used_off_main_thread:  # An async job's queries run on asgiref's thread, with its own connections.
            SyncToAsync.single_thread_executor.submit(action).result()

    def _close_after_interruption(self) -> None:
        """If asgiref's thread runs on, the worker exits."""
        if (thread := SyncToAsync.single_thread_executor)._threads:  # It may still be making its first connection.
            Interrupter(self._of_async_jobs).start(after=0, until=thread.submit(lambda: None))
            thread.submit(close_and_forget)
        close_after_interruption()
