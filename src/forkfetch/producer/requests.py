"""What a coroutine or a thread asks of the multiplexer, and how the answer gets back to it."""

import asyncio
import contextlib
import copy
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from forkfetch.protocol.enqueue import PreparedJob
from forkfetch.redis import Connection

# Serves many items in one round trip, and gives a value or an error for each.
ForEach = Callable[[Connection, Sequence[Any]], Sequence[Any]]


@dataclass(slots=True, kw_only=True)
class Request:
    waiter: "asyncio.Future[None] | threading.Event"
    due: float = field(default_factory=time.monotonic)
    size: int = 0  # In bytes, where that can be many.
    outcome: Any = None
    has_left: bool = False  # Its caller has, with the outcome or without.

    @property
    def is_wanted(self) -> bool:
        # A task that is cancelled leaves only at its loop's next turn.
        return not self.has_left and (isinstance(self.waiter, threading.Event) or not self.waiter.cancelled())

    def result(self) -> Any:
        if isinstance(self.outcome, Exception):
            raise copy.copy(self.outcome)  # A whole bundle may share it, and raising adds to its traceback.
        return self.outcome


@dataclass(slots=True)
class Enqueue(Request):
    """Its outcome is the jid that kept the job out, or b""."""

    job: PreparedJob


@dataclass(slots=True)
class Ask(Request):
    """Its outcome is what `for_each` gives for the item."""

    for_each: ForEach
    item: object


@dataclass(slots=True)
class Watch(Request):
    """Its outcome is the job's Report, once the job has ended or the time is `until`."""

    jid: str
    began: float
    until: float


def wake(requests: Iterable[Request]) -> None:
    """Tell the callers that their outcomes are set. Each event loop is woken once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for request in requests:
        if isinstance(request.waiter, threading.Event):
            request.waiter.set()
        else:
            by_loop.setdefault(request.waiter.get_loop(), []).append(request.waiter)
    for loop, futures in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
