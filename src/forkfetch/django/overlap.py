"""The upkeep of connections under --threads and --coroutines, where a run touches none but its own."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import sync_to_async
from django import db
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.connection import BaseConnectionHandler

from forkfetch._fast import Executor, Run
from forkfetch.django import main_thread
from forkfetch.django.connections import close_after_interruption, close_stale
from forkfetch.django.interrupter import Interrupter
from forkfetch.django.job_thread import JobThread
from forkfetch.errors import Interruption

if TYPE_CHECKING:
    from forkfetch.worker.concurrent.runners import Runner

_TIME_TO_STOP = 1.0  # For a thread that is interrupted to see `stopping`, and save its place.

_Kept = list[tuple["BaseConnectionHandler[Any]", str, object]]


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _has_pool() -> bool:
    return any(each["OPTIONS"].get("pool") for each in db.connections.settings.values())


async def _until_done(future: Future[None]) -> None:
    await asyncio.shield(asyncio.wrap_future(future))


def _interrupt(run: Run, thread: JobThread, own: Interrupter | None) -> None:
    thread.interrupt(run.interruption())
    if own is not None:
        own.start(after=_TIME_TO_STOP)


def _end(run: Run, thread: JobThread, interrupted: bool) -> None:
    if (closed := thread.end()) is None:
        return
    try:
        if not interrupted:  # Else the worker does the waiting, and is replaced if the thread runs on.
            run.executor.wait(_until_done(closed))
    finally:
        if not closed.done():
            thread.interrupt(run.interruption())


class OverlapUpkeep:
    """`per_thread` are the handlers, besides the caches', whose objects Django keeps in a thread's context."""

    def __init__(self, per_thread: "Sequence[BaseConnectionHandler[Any]]") -> None:
        self._per_thread = per_thread
        # A worker has one executor for each of its threads and coroutines, and so one run at a time on each.
        self._kept: dict[Executor, _Kept] = {}
        self._of_threads: dict[int, dict[str, BaseDatabaseWrapper]] = {}

    def around(self, run: Run, call: Callable[[], Any]) -> Any:
        executor, runner = run.executor, cast("Runner", run.executor.host)
        if (kept := self._kept.get(executor)) is None:
            kept = self._kept[executor] = self._set_up()
        for handler, alias, each in kept:
            handler[alias] = each
        close_stale()
        thread, interrupted = JobThread.for_this_context(), False
        connections = self._of_threads.get(threading.get_ident())
        own = None if connections is None else Interrupter(connections)
        runner.on_timeout = partial(_interrupt, run, thread, own)
        try:
            return call()
        except db.Error as error:
            if own is not None and own.has_interrupted:
                raise run.interruption() from error
            raise
        except Interruption:
            interrupted = True
            raise
        finally:
            interrupted |= runner.row.interrupted  # The job may have caught it.
            runner.on_timeout = None
            if own is not None:
                own.stop()
            try:
                (close_after_interruption if interrupted else close_stale)()
            finally:
                _end(run, thread, interrupted)

    def around_hook(self, run: Run, hook: Callable[[], Any]) -> Any:
        def call() -> Any:
            # On the main thread, a wait for a full pool would stop the very jobs that could give a connection back.
            moves = _is_main_thread() and _has_pool() and not inspect.iscoroutinefunction(hook)
            result = run.executor.wait(sync_to_async(hook)()) if moves else hook()
            return run.executor.wait(result) if inspect.isawaitable(result) else result

        return self.around(run, call)

    def stop(self) -> None:
        """The threads are idle by now, and do not wake again."""
        for connection in [each for connections in self._of_threads.values() for each in connections.values()]:
            connection.inc_thread_sharing()
            with contextlib.suppress(db.Error):
                connection.close()

    def _on_connect(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if (connections := self._of_threads.get(threading.get_ident())) is not None:
            connections[connection.alias] = connection

    def _set_up(self) -> _Kept:
        """Each run has a fresh context, so Django would make these anew for it, or share them between threads."""
        handlers: list[BaseConnectionHandler[Any]] = [caches]  # An async job calls them on its JobThread.
        if _is_main_thread():
            main_thread.keep_transactions_apart()
        else:
            handlers += self._per_thread
            self._of_threads[threading.get_ident()] = {}
            connection_created.connect(self._on_connect)
        return [(handler, alias, handler.create_connection(alias)) for handler in handlers for alias in handler]
