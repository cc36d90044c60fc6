"""Asking Sentinels where the primary is, and hearing from one of them when that changes."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forkfetch.store.connection.address import Address
from forkfetch.store.connection.errors import Misconfigured, Refused, StoreError, Unavailable

if TYPE_CHECKING:
    from forkfetch.store.connection.connection import Connection


def _ask(sentinel: "Connection", service: str) -> dict[str, Any]:
    """Where the primary is. The connection is left listening for a change."""
    try:
        found = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    except Refused as error:
        if "unknown command" in str(error):
            raise Misconfigured(f"{sentinel.address} is not a Sentinel. For a single Redis, use redis://.") from None
        raise
    if not found:
        raise Misconfigured(f"The Sentinel at {sentinel.address} knows no service named {service!r}.")
    with contextlib.suppress(StoreError):
        sentinel.call("SUBSCRIBE", "+switch-master")
    return {"host": found[0].decode(), "port": int(found[1])}


class Sentinels:
    def __init__(self, address: Address, connection_to: Callable[[Address], "Connection"]) -> None:
        self._address = address
        self._connection_to = connection_to
        self._listening: Connection | None = None

    def find_primary(self) -> dict[str, Any]:
        sentinels, problems = list(self._address.sentinels), []
        for position, address in enumerate(sentinels):
            self._listening = self._connection_to(address)
            try:
                primary = _ask(self._listening, self._address.service)
            except StoreError as error:
                self.close()
                problems.append(error)
            else:
                self._address.sentinels[:] = sentinels[position:] + sentinels[:position]
                return primary
        if all(isinstance(problem, Misconfigured) for problem in problems):
            raise problems[0]
        raise Unavailable(f"no Sentinel names a primary ({problems[0]})")

    def have_announced_failover(self) -> bool:
        """A primary that is replaced while alive goes on confirming writes for about 10 s, and then discards them."""
        sentinel = self._listening
        while sentinel is not None and sentinel.resp is not None and sentinel.has_input():
            try:
                news = sentinel.resp.sock.recv(65536)
            except OSError:
                news = b""
            if not news:  # Losing a Sentinel is no reason to leave the primary.
                sentinel.close()
            elif f"\n{self._address.service} ".encode() in news:
                return True
        return False

    def close(self) -> None:
        if self._listening is not None:
            self._listening.close()
            self._listening = None
