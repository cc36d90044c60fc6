"""What can be done to a thread's database and cache connections."""

import contextlib
from collections.abc import Callable
from typing import Any

from django import db
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper

from forkfetch.errors import Interruption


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


def cancel_if_interrupted(
    execute: Callable[..., Any], sql: str, params: object, many: bool, context: dict[str, Any]
) -> Any:
    """An execute wrapper. As it unwinds, `atomic` would drop the connection and leave its query running."""
    try:
        return execute(sql, params, many, context)
    except Interruption:
        interrupt_query(context["connection"])
        raise


def close_after_interruption() -> None:
    """One may be in mid-query, which Django cannot tell."""
    for connection in db.connections.all(initialized_only=True):
        interrupt_query(connection)
    close_and_forget()
