"""The thread that talks to Redis, so that the event loop never waits for it."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, StoreError, Unavailable
from forkfetch.worker.backoff import Backoff
from forkfetch.worker.concurrent.runners import exit_on_error

T = TypeVar("T")


class Sender:
    """Its callbacks are made on the loop. `on_failure` follows each try that fails."""

    def __init__(
        self, connection: Connection, backoff: Backoff, loop: asyncio.AbstractEventLoop, on_failure: Callable[[], None]
    ) -> None:
        self._connection, self._backoff, self._loop, self._on_failure = connection, backoff, loop, on_failure
        self._calls: queue.SimpleQueue[tuple[Callable[[Connection], Any], Callable[[Any], None]]] = queue.SimpleQueue()
        threading.Thread(target=Context().run, args=(self._work,), name="forkfetch-redis", daemon=True).start()

    @property
    def is_failing(self) -> bool:
        return self._backoff.failures > 0

    def send(self, call: Callable[[Connection], T], on_answer: Callable[[T | None], None]) -> None:
        """`call` is repeated while it is in doubt. The answer is None if Redis stopped part way through it."""
        self._calls.put((call, on_answer))

    def _work(self) -> None:
        with exit_on_error():
            while True:
                self._serve(*self._calls.get())

    def _tell_loop(self, callback: Callable[..., None], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # It is closed, as the worker has left without waiting for Redis.
            self._loop.call_soon_threadsafe(callback, *args)

    def _serve(self, call: Callable[[Connection], Any], on_answer: Callable[[Any], None]) -> None:
        answer = None
        self._connection.drop_if_closed_by_peer()
        while True:
            try:
                answer = call(self._connection)
            except StoreError as error:
                self._backoff.pause(error)
                self._tell_loop(self._on_failure)
                if isinstance(error, Refused) and not isinstance(error, Unavailable):
                    break
            else:
                break
        self._tell_loop(on_answer, answer)
