"""Noticing that every worker is waiting for the result of a job that none is free to run."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from forkfetch._fast import Run
from forkfetch.logs.logger import log_job
from forkfetch.system.settings import Settings
from forkfetch.system.shared_state import SharedState, WorkerSlot

_ALL_WAITING = (
    "it waits for the result of %s, which is still queued, and every worker here is waiting in the same way. Unless "
    "another master runs that job, this is a deadlock. Have the first job enqueue what comes next instead of "
    "waiting, or put the awaited jobs on a queue that has workers of its own"
)


class ResultWaits:
    def __init__(self, shared: SharedState, slot: WorkerSlot, settings: Settings) -> None:
        self._shared = shared
        self._state = slot.state
        self._most_plain, self._most_async = settings.threads, settings.coroutines
        self._plain: Counter[Run] = Counter()
        self._async: Counter[Run] = Counter()
        self._lock = threading.Lock()
        self._warned_of: set[str] = set()

    @contextlib.contextmanager
    def awaiting(self, run: Run) -> Iterator[Callable[[str], None]]:
        """Round a job's call of result(). What it gives is told of the awaited job while that stays in its queue."""

        def still_queued(awaited: str) -> None:
            if all(slot.state.awaits_result for slot in self._shared.kept) and run.job.name not in self._warned_of:
                self._warned_of.add(run.job.name)
                log_job(logging.WARNING, run.job, _ALL_WAITING, awaited)

        self._count(run, 1)
        try:
            yield still_queued
        finally:
            self._count(run, -1)

    def _count(self, run: Run, change: int) -> None:
        waits = self._async if run.definition and run.definition.is_async else self._plain
        with self._lock:
            waits[run] += change
            if not waits[run]:
                del waits[run]
            self._state.awaits_result = len(self._plain) >= self._most_plain or len(self._async) >= self._most_async
