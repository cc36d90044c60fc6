"""Connections for producers and tools, safe across threads and forks."""

import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from forkfetch.store import server
from forkfetch.store.connection import Connection
from forkfetch.store.connection.address import Address
from forkfetch.store.connection.errors import Demoted, Unavailable

P = ParamSpec("P")
T = TypeVar("T")


class Unreachable(Unavailable):
    """No connection could be made, so nothing was sent."""


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._idle: list[tuple[int, Connection]] = []

    def use(self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `action(connection, ...)` with a connection that nobody else is using."""
        pid = os.getpid()
        connection = self._borrow(pid)
        try:
            try:
                return action(self._connected(connection), *args, **kwargs)
            except Demoted:
                return action(self._connected(connection), *args, **kwargs)
        finally:
            self._idle.append((pid, connection))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
        self.address.memory.close_sentinels()

    def _borrow(self, pid: int) -> Connection:
        # No lock, which a fork could copy while it is held: pop and append are atomic.
        while True:
            try:
                owner, connection = self._idle.pop()
            except IndexError:
                return Connection(self.address, spins=True)
            if owner == pid:
                connection.drop_if_stale()
                return connection
            connection.close()

    def _connected(self, connection: Connection) -> Connection:
        if connection.resp is None:
            try:
                server.check_format(connection)
            except BaseException as error:
                connection.close()
                if isinstance(error, Unavailable):
                    raise Unreachable(self._why_unreachable(error)) from None
                raise
        return connection

    def _why_unreachable(self, error: Unavailable) -> str:
        if self.address.embedded is None:
            return f"Redis at {self.address} cannot be reached: {error}"
        return (
            f"No Redis URL is set, and no embedded server answers in {self.address.embedded}. "
            "Set REDIS_URL, or start `forkfetch YOUR_MODULE` in this folder first."
        )
