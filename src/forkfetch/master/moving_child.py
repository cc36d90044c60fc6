"""A short-lived child for moves of jobs whose number or size the master cannot bound."""

import ctypes
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forkfetch.logs import output
from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import SupervisedChild
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.working_lists import SMALL_LIST_BYTES, ListReader, TooLarge
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError, Unavailable
from forkfetch.system.duties import DutyFailed
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import SharedText

_REDIS_AWAY = 75  # An exit status.
_PATIENCE = 5.0  # Redis takes a while over a large job.
_FAILURES_BEFORE_NOT_READING = 3


@dataclass(eq=False)
class Task:
    """`action` is safe to repeat, and to kill at any point. `count` is what it returned, once it has."""

    action: Callable[[Connection, ListReader], int]
    needs_child: bool = False
    count: int | None = None


class _Progress(ctypes.Structure):
    _fields_ = (("last_reply", ctypes.c_double), ("count", ctypes.c_int64))


class _WatchedConnection(Connection):
    progress: _Progress

    def run(self, script: Script, request: object, *payloads: bytes, timeout: float | None = None) -> Any:
        reply = super().run(script, request, *payloads, timeout=timeout)
        self.progress.last_reply = time.monotonic()
        return reply


class MovingChild:
    """One task at a time, so memory is needed for one large job at most."""

    def __init__(self, role: str, context: ProcessContext, forker: Forker) -> None:
        self.supervised = SupervisedChild(role, forker)
        self.context = context
        self.task: Task | None = None
        self.failures = 0
        self.redis_was_away = False
        self._progress = _Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Progress)))
        self._error = SharedText()

    @property
    def is_making_progress(self) -> bool:
        return self.task is not None and not (self.failures or self.redis_was_away)

    def carry_out(self, task: Task, connection: Connection) -> bool:
        """True once it is done, so call it until then. What is small is done here and now."""
        if not task.needs_child and task.count is None:
            try:
                task.count = task.action(connection, ListReader())
            except TooLarge:
                task.needs_child = True
        if task.count is None and self.supervised.needs_child:
            self._error.write("")
            self.supervised.start(lambda: self._run(task))
            self.task = task if self.supervised.child is not None else None
        return task.count is not None

    def tend(self) -> float:
        """Raises DutyFailed for as long as children fail."""
        child, now = self.supervised.child, time.monotonic()
        if child is not None and self.task is not None:
            silence = now - max(self.supervised.started_at, self._progress.last_reply)
            if silence > max(self.context.settings.heartbeat_ttl, 10) * 2**self.failures:
                child.kill()  # What it has moved stays moved, and the next one gets twice as long.
            if (ending := child.poll()) is None:
                return self.supervised.due_at
            self.redis_was_away = child.exit_code == _REDIS_AWAY
            if child.exit_code == 0:
                self.task.count, self.failures = self._progress.count, 0
            elif not self.redis_was_away:
                self.failures += 1
                self._error.write(self._error.read() or f"its process {ending}")
            self.supervised.forget_child(pause=0 if child.exit_code == 0 else None)
            self.task = None
        if self.failures and self.supervised.restart_at > now:
            raise DutyFailed(self._error.read())
        return self.supervised.due_at

    def _run(self, task: Task) -> int:
        context = self.context
        output.never_wait(context.settings.beat)
        output.show_state("moving jobs")
        # Perhaps there is no memory for large jobs here. They then go back as they are, with no crash counted.
        gives_up = self.failures >= _FAILURES_BEFORE_NOT_READING
        reader = ListReader(SMALL_LIST_BYTES if gives_up else context.largest_stored)
        connection = _WatchedConnection(context.address, timeout=_PATIENCE)
        connection.progress = self._progress
        try:
            self._progress.count = task.action(connection, reader)
        except Unavailable:
            return _REDIS_AWAY
        except StoreError as error:
            self._error.write(f"Redis refuses it: {error}")
            return 1
        except Exception as error:
            self._error.write(f"{type(error).__name__}: {error}")
            log.exception("The %s cannot go on.", self.supervised.role)
            return 1
        return 0
