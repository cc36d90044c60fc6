"""Connections for producers and tools, safe across threads and forks."""

import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from forkfetch.store import server
from forkfetch.store.connection.address import Address
from forkfetch.store.connection.connection import Away, Demoted, Link

P = ParamSpec("P")
T = TypeVar("T")


class Unreachable(Away):
    """No connection could be made, so nothing was sent."""


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._idle: list[tuple[int, Link]] = []

    def use(self, action: Callable[Concatenate[Link, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `action(link, ...)` with a connection that nobody else is using."""
        pid = os.getpid()
        link = self._borrow(pid)
        try:
            try:
                return action(self._connected(link), *args, **kwargs)
            except Demoted:
                return action(self._connected(link), *args, **kwargs)
        finally:
            self._idle.append((pid, link))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _borrow(self, pid: int) -> Link:
        # No lock, which a fork could copy while it is held: pop and append are atomic.
        while True:
            try:
                owner, link = self._idle.pop()
            except IndexError:
                return Link(self.address, spins=True)
            if owner == pid:
                link.drop_if_stale()
                return link
            link.close()

    def _connected(self, link: Link) -> Link:
        if link.wire is None:
            try:
                server.check_format(link)
            except BaseException as error:
                link.close()
                if isinstance(error, Away):
                    raise Unreachable(self._why_unreachable(error)) from None
                raise
        return link

    def _why_unreachable(self, error: Away) -> str:
        if self.address.embedded is None:
            return f"Redis at {self.address} cannot be reached: {error}"
        return (
            f"No Redis URL is set, and no embedded server answers in {self.address.embedded}. "
            "Set REDIS_URL, or start `forkfetch YOUR_MODULE` in this folder first."
        )
