"""A few connections for producers and tools, safe across threads and forks."""

import os
import threading
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from forkfetch.protocol import server
from forkfetch.redis import Connection
from forkfetch.redis.address import Address
from forkfetch.redis.errors import Demoted, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

FOR_CALLS = 8
FOR_BLOCKING = 3


class Unreachable(Unavailable):
    """No connection could be made, so nothing was sent."""


class _Slot:
    """Room for one connection. A job's timeout can be raised anywhere, and only `with` on a lock never leaks."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.thread: int | None = None  # The one that is using it.
        self.callers = 0  # In a call or waiting. It only guides the choice of a slot, so it need not be exact.
        self.idle: Connection | None = None


class _OfProcess:
    """A fork makes its own, as it may have copied a lock that was held."""

    def __init__(self, address: Address) -> None:
        self.pid = os.getpid()
        self.slots = [_Slot() for _ in range(FOR_CALLS)]
        self.for_blocking = [Connection(address) for _ in range(FOR_BLOCKING)]

    def least_busy(self) -> _Slot:
        """A call made inside another, by a callback or a signal handler, must not wait: two such could deadlock."""
        thread, slot = threading.get_ident(), min(self.slots, key=lambda slot: slot.callers)
        return next((held for held in self.slots if held.thread == thread), slot) if slot.callers else slot

    def close(self) -> None:
        for slot in self.slots:
            connection, slot.idle = slot.idle, None
            if connection is not None:
                connection.close()
        for connection in self.for_blocking[:]:
            connection.close()


class Pool:
    """Opens connections as they are needed: up to FOR_CALLS, and FOR_BLOCKING more for commands that block."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._own = _OfProcess(address)
        self._failure: str | None = None  # Of the last call, if Redis was unavailable.

    def use(self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `action(connection, ...)` with a connection that nobody else is using, waiting for one if need be."""
        own = self._own if self._own.pid == os.getpid() else self._after_fork()
        slot, since = own.slots[0], time.monotonic()
        if slot.callers:
            slot = own.least_busy()
        try:
            slot.callers += 1
            with slot.lock:
                if self._failure is not None:
                    self.check_wait(since)
                connection, slot.idle = slot.idle or Connection(self.address, spins=True), None
                outer, slot.thread = slot.thread, threading.get_ident()
                try:
                    return self._call(connection, action, args, kwargs)
                finally:
                    slot.idle, slot.thread = connection, outer
        finally:
            slot.callers -= 1

    def read(self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """As `use`, for an action that changes nothing. It is tried again if the server ends its connection."""
        began = time.monotonic()
        try:
            return self.use(action, *args, **kwargs)
        except Unavailable as error:
            if isinstance(error, Unreachable) or time.monotonic() - began > self.address.timeout / 2:
                raise
        return self.use(action, *args, **kwargs)

    def try_blocking(
        self, action: Callable[Concatenate[Connection, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> bool:
        """As `use`, for an action that blocks. False, with nothing done, if enough are blocking already."""
        own = self._own if self._own.pid == os.getpid() else self._after_fork()
        try:
            connection = own.for_blocking.pop()
        except IndexError:
            return False
        try:
            self._call(connection, action, args, kwargs)
        finally:
            own.for_blocking.append(connection)
        return True

    def check_wait(self, since: float) -> None:
        """Fail a caller that has waited long behind calls that failed. In an outage each would time out in turn."""
        if (failure := self._failure) is not None and time.monotonic() - since > self.address.timeout:
            raise Unreachable(failure)

    def close(self) -> None:
        self._own.close()
        self.address.memory.close_sentinels()

    def _after_fork(self) -> _OfProcess:
        fresh, inherited = _OfProcess(self.address), self._own
        if inherited.pid != fresh.pid:  # Else another thread came first.
            self._own = fresh
            inherited.close()
        return self._own

    def _call(
        self, connection: Connection, action: Callable[..., T], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> T:
        connection.drop_if_stale()
        try:
            try:
                result = action(self._connected(connection), *args, **kwargs)
            except Demoted:
                result = action(self._connected(connection), *args, **kwargs)
        except Unavailable as error:
            self._failure = str(error) if isinstance(error, Unreachable) else self._why_unreachable(error)
            raise
        self._failure = None
        return result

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
