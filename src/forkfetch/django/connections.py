"""Database and cache connections: none crosses a fork, and a job treats them as a request does."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

from asgiref.sync import SyncToAsync
from django import db
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from forkfetch.api.context import JobContext
from forkfetch.errors import JobTimeout


def close_all() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
    caches.close_all()


def _close_stale() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.in_atomic_block:  # Left open by the job. After close() alone it would refuse to reconnect.
            connection.close()
            del db.connections[connection.alias]
        else:
            connection.close_if_unusable_or_obsolete()


def _close_and_forget() -> None:
    db.connections.close_all()
    _close_stale()


def _interrupt_query(connection: BaseDatabaseWrapper) -> None:
    """From another thread, which psycopg, oracledb and sqlite3 allow. The server would otherwise carry on with it."""
    for name in ("cancel", "interrupt"):
        with contextlib.suppress(Exception):
            getattr(connection.connection, name)()


class Upkeep:
    """Idle outside a worker, since a test that drains its jobs keeps its own transaction open."""

    def __init__(self) -> None:
        self._in_worker = False
        self._used_off_main_thread = False
        self._of_async_jobs: weakref.WeakSet[BaseDatabaseWrapper] = weakref.WeakSet()

    def start(self) -> None:
        self._in_worker = True
        connection_created.connect(self._on_connect)
        caches.all()  # They live in context variables. Made inside a job, they would be made anew for each.

    def around_job(self, job: JobContext, call_next: Callable[[], Any]) -> Any:
        if not self._in_worker:
            return call_next()
        self._on_each_thread(_close_stale)
        timed_out = False
        try:
            return call_next()
        except JobTimeout:
            timed_out = True
            raise
        finally:
            if timed_out:
                self._close_after_timeout()
            else:
                self._on_each_thread(_close_stale)

    def stop(self) -> None:
        self._on_each_thread(close_all)

    def _on_connect(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            self._used_off_main_thread = True
            if threading.current_thread() in SyncToAsync.single_thread_executor._threads:
                self._of_async_jobs.add(connection)

    def _on_each_thread(self, action: Callable[[], None]) -> None:
        action()
        if self._used_off_main_thread:  # An async job's queries run on asgiref's thread, with its own connections.
            SyncToAsync.single_thread_executor.submit(action).result()

    def _close_after_timeout(self) -> None:
        """One may be in mid-query, which Django cannot tell. If asgiref's thread runs on, the worker exits."""
        for connection in (*db.connections.all(initialized_only=True), *self._of_async_jobs):
            _interrupt_query(connection)
        _close_and_forget()
        if self._used_off_main_thread:
            SyncToAsync.single_thread_executor.submit(_close_and_forget)
