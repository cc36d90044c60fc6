"""The plain middleware of all async jobs shares the main thread's connections, but must not share a transaction."""

import asyncio
import functools
import threading
from typing import Any

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from forkfetch._fast import Run
from forkfetch.api import running


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    is_manual = connection.connection is not None and connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
    return connection.in_atomic_block or is_manual


class _Turns:
    """A connection that a run leaves in a transaction is kept until that run's next turn."""

    def __init__(self, local: object) -> None:
        self._local = local
        self._main = threading.get_ident()
        self._run = running.current_run.get()
        self._kept: dict[tuple[Run | None, str], BaseDatabaseWrapper] = {}

    def storage(self) -> object:
        # Inside a running loop, Django has other connections, on which it allows no query.
        is_shared = threading.get_ident() == self._main and asyncio._get_running_loop() is None
        if is_shared and (run := running.current_run.get()) is not self._run:
            self._hand_over(run)
        return self._local

    def _hand_over(self, run: Run | None) -> None:
        last, self._run = self._run, run
        for alias in db.connections:
            present = getattr(self._local, alias, None)
            if present is not None and _in_transaction(present):
                self._kept[last, alias], present = present, None
                delattr(self._local, alias)
            if (own := self._kept.pop((run, alias), None)) is not None:
                setattr(self._local, alias, own)
                if present is not None:
                    present.close()


@functools.cache
def keep_transactions_apart() -> None:
    """Call it on the main thread. Django has no hook for this, so its storage of connections is wrapped."""
    handler: Any = db.connections
    storage = _Turns(handler._connections).storage

    class Storage:
        def __getattribute__(self, alias: str) -> Any:
            return getattr(storage(), alias)

        def __setattr__(self, alias: str, connection: object) -> None:
            setattr(storage(), alias, connection)

        def __delattr__(self, alias: str) -> None:
            delattr(storage(), alias)

    handler._connections = Storage()
