"""Asking Sentinels where the primary is, again and again.

A primary that is replaced while alive goes on confirming writes for about 10 s, and then discards them. Only
Sentinel can tell. Its announcements would not do: a subscription ends unnoticed, and not every user may have one.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable

from forkfetch.logs.logger import log
from forkfetch.redis.address import Address
from forkfetch.redis.errors import Misconfigured, Refused, StoreError, Unavailable
from forkfetch.redis.memory import Endpoint, SentinelConnection

_ANSWER_HOLDS = 0.1
_CHECK_SECONDS = 0.5  # In all. A master's heartbeat waits for this.
_CHECK_SECONDS_EACH = 0.2
_LONGEST_REST = 30.0
_UNANSWERED_BEFORE_WARNING = 3


def _ask(sentinel: SentinelConnection, service: str, timeout: float) -> Endpoint:
    try:
        found = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, timeout=timeout)
    except Refused as error:
        if "unknown command" in str(error):
            raise Misconfigured(f"{sentinel.address} is not a Sentinel. For a single Redis, use redis://.") from None
        if "NOPERM" in str(error):
            raise Misconfigured(
                f"The user of the Sentinel at {sentinel.address} may not ask where the primary is. "
                "Add +sentinel|get-master-addr-by-name to its ACL, on every Sentinel."
            ) from None
        raise
    if not found:
        raise Misconfigured(f"The Sentinel at {sentinel.address} knows no service named {service!r}.")
    return Endpoint(found[0].decode(), int(found[1]))


def _time_to_next_tick() -> float:
    """By the wall clock, so that all switch together. Workers that left first would miss a producer's last jobs."""
    return _ANSWER_HOLDS - time.time() % _ANSWER_HOLDS


def _rest_after(unanswered: int, took: float) -> float:
    """Short after one hiccup, or if they refuse at once. Lasting silence takes a tenth of the time."""
    return max(min(_ANSWER_HOLDS * 4.0 ** min(unanswered, 5), 10 * took, _LONGEST_REST), _ANSWER_HOLDS)


def _summary(problems: list[StoreError]) -> StoreError:
    lasting = [problem for problem in problems if isinstance(problem, Misconfigured)]
    if len(lasting) == len(problems):
        return lasting[0]
    return Unavailable(f"no Sentinel names a primary ({(lasting or problems)[0]})")


class Sentinels:
    """Its state is the address's, so a process has one answer and one connection to a Sentinel."""

    def __init__(self, address: Address, connection_to: Callable[..., SentinelConnection]) -> None:
        self._address = address
        self._memory = address.memory
        self._connection_to = connection_to

    def find_primary(self, timeout: float) -> Endpoint:
        """For a new connection. With no working primary to go on with, each Sentinel is worth `timeout`."""
        if self._memory.primary is None or self._memory.primary_failed:
            self._wait_for_other_thread()
        if self._memory.primary is None or self._memory.primary_failed:
            self._refresh(timeout, math.inf)
        return self.primary()

    def primary(self) -> Endpoint:
        """Once one has been found. While no Sentinel answers, it is the last that one named."""
        memory = self._memory
        if time.monotonic() >= memory.ask_at:
            self._wait_for_other_thread()
            if time.monotonic() >= memory.ask_at:
                self._refresh(_CHECK_SECONDS_EACH, _CHECK_SECONDS)
        assert memory.primary is not None
        return memory.primary

    def _wait_for_other_thread(self) -> None:
        until = self._memory.asking_until  # It lapses by itself, as that thread is gone after a fork.
        while time.monotonic() < min(until, self._memory.asking_until):
            time.sleep(0.0005)

    def _refresh(self, each: float, in_all: float) -> None:
        memory, began = self._memory, time.monotonic()
        memory.asking_until = began + _CHECK_SECONDS
        try:
            memory.primary = self._ask_in_turn(each, began + in_all)
        except StoreError as error:
            if memory.primary is None:
                raise
            memory.unanswered += 1
            memory.ask_at = time.monotonic() + _rest_after(memory.unanswered, time.monotonic() - began)
            if memory.unanswered == _UNANSWERED_BEFORE_WARNING:
                log.warning("Staying with Redis at %s, but a failover would go unnoticed: %s", memory.primary, error)
        else:
            memory.unanswered, memory.ask_at = 0, time.monotonic() + _time_to_next_tick()
        finally:
            memory.primary_failed, memory.asking_until = False, 0.0

    def _ask_in_turn(self, each: float, deadline: float) -> Endpoint:
        """Stay with one while it answers. They learn of a failover at different times, so another may name the old."""
        kept, order, problems = self._take_kept(), self._address.sentinels, []
        # A kept connection can be dead while its Sentinel is not, so that one gets a second turn, after the rest.
        for _ in range(len(order) + (kept is not None)):
            timeout = min(each, deadline - time.monotonic())
            if timeout <= 0:
                break
            sentinel, kept = kept or self._connection_to(order[0], timeout=timeout), None
            try:
                primary = _ask(sentinel, self._address.service, timeout)
            except StoreError as error:
                sentinel.close()
                problems.append(error)
                order[:] = sorted(order[:], key=lambda other: other is sentinel.address)
            else:
                self._keep(sentinel)
                return primary
        raise _summary(problems) if problems else Unavailable("there was no time to ask a Sentinel")

    def _take_kept(self) -> SentinelConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                owner, sentinel = self._memory.idle_sentinels.pop()
                if owner == os.getpid() and not sentinel.is_closed_by_peer():
                    return sentinel
                sentinel.close()
        return None

    def _keep(self, sentinel: SentinelConnection) -> None:
        for other in self._address.sentinels:  # The URL is right, and a check has no time to probe a silent one.
            other.memory.has_worked = True
        self._memory.close_sentinels()
        self._memory.idle_sentinels.append((os.getpid(), sentinel))
