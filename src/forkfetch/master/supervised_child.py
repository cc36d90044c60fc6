"""A place for one child, which is refilled whenever it falls empty."""

import math
import time
from collections.abc import Callable

from forkfetch.logs.logger import log
from forkfetch.master.children import Child, Forker
from forkfetch.protocol import policy

HEALTHY_AFTER = 10.0


class SupervisedChild:
    def __init__(self, role: str, forker: Forker, *, outlives_master: bool = False) -> None:
        self.role = role
        self.forker = forker
        self.outlives_master = outlives_master
        self.child: Child | None = None
        self.started_at = 0.0
        self.restart_at = 0.0
        self.failures = 0

    @property
    def needs_child(self) -> bool:
        return self.child is None and time.monotonic() >= self.restart_at

    @property
    def due_at(self) -> float:
        """When to look at it next, for what no signal will announce."""
        if self.child is None:
            return self.restart_at if self.restart_at > time.monotonic() else math.inf
        return math.inf if self.child.ending is None else time.monotonic() + 0.005

    def start(self, main: Callable[[], object]) -> None:
        self.started_at = time.monotonic()
        try:
            self.child = self.forker.fork(self.role, main, outlives_master=self.outlives_master)
        except Exception:
            log.exception("Could not start the %s.", self.role)
            self.forget_child()

    def forget_child(self, *, pause: float | None = None) -> float:
        """Returns the pause before the next child. Unless given, it doubles while children keep dying young."""
        now = time.monotonic()
        if pause is None:
            self.failures = 1 if now - self.started_at > HEALTHY_AFTER else self.failures + 1
            longest = 0.2 if self.outlives_master else 10  # With no keeper, a killed master leaves processes running.
            pause = policy.doubling(self.failures, first=0.1, most=longest)
        else:
            self.failures = 0
        self.child, self.restart_at = None, now + pause
        return pause

    def keep_running(self, main: Callable[[], object]) -> float:
        if self.child is not None and (ending := self.child.poll()):
            log.warning("The %s %s. Starting another in %g s.", self.role, ending, self.forget_child())
        if self.needs_child:
            self.start(main)
        return self.due_at

    def stop(self) -> None:
        if self.child is not None:
            self.child.stop()
            self.child = None
