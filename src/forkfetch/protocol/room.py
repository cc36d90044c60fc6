"""How far this process may take a full Redis past its maxmemory (lua/core/room.lua)."""

import math
import time
from collections.abc import Callable, Iterable

from forkfetch.logs.logger import log
from forkfetch.protocol.keys import ALLOWANCE_PERCENT, LEAST_ALLOWANCE

_WITHOUT_LIMIT = 10**9
_ENQUEUED_AT_STOP = 2**20  # In bytes, for each job that a worker has room for.
_WARNING_PAUSE = 60
_warned_at = -math.inf


class WorkersWrites:
    """A job that waited through a stop would be killed, and would do its work again. So then no write waits, until
    the worker's jobs have enqueued so much that they may be doing it without end.
    """

    def __init__(self, is_stopping: Callable[[], bool], queues: Iterable[str], most_runs: int) -> None:
        self.is_stopping = is_stopping
        self.left_at_stop = max(LEAST_ALLOWANCE, most_runs * _ENQUEUED_AT_STOP)
        self.fed_at = dict.fromkeys(queues, 0.0)  # When a job of another queue last enqueued to each.

    def note_enqueued(self, texts: Iterable[bytes], queue: str | None = None, by_queue: str | None = None) -> None:
        if queue != by_queue and queue in self.fed_at:
            self.fed_at[queue] = time.monotonic()
        if self.is_stopping():
            self.left_at_stop -= sum(map(len, texts))


worker: WorkersWrites | None = None  # A worker sets this.


def allowances() -> int:
    """How many times the allowance this process may use."""
    if worker is None:
        return 0
    return _WITHOUT_LIMIT if worker.is_stopping() and worker.left_at_stop > 0 else 1


def allowance(maxmemory: int) -> int:
    return max(maxmemory * ALLOWANCE_PERCENT // 100, LEAST_ALLOWANCE)


def warn(effect: str) -> None:
    global _warned_at
    if time.monotonic() > _warned_at + _WARNING_PAUSE:
        _warned_at = time.monotonic()
        log.warning("%s, since Redis is full. `forkfetchctl doctor` says what fills it.", effect)
