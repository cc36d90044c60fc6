"""What can be done to a thread's database and cache connections."""

import contextlib

from django import db
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper


def close_all() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
    caches.close_all()


def close_stale() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.in_atomic_block:  # Left open by the job. After close() alone it would refuse to reconnect.
            connection.close()
            del db.connections[connection.alias]
        else:
            connection.close_if_unusable_or_obsolete()


def close_and_forget() -> None:
    db.connections.close_all()
    close_stale()


def interrupt_query(connection: BaseDatabaseWrapper) -> None:
    """From another thread, which psycopg, oracledb and sqlite3 allow. The server would otherwise carry on with it."""
    for name in ("cancel_safe", "cancel", "interrupt"):  # psycopg's `cancel` holds the GIL while it waits.
        with contextlib.suppress(Exception):
            getattr(connection.connection, name)()
            return


def close_after_timeout() -> None:
    """One may be in mid-query, which Django cannot tell."""
    for connection in db.connections.all(initialized_only=True):
        interrupt_query(connection)
    close_and_forget()
