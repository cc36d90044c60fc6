"""A place for one child, which is refilled whenever it falls empty."""

import time
from collections.abc import Callable

from forkfetch.master.children import Child, Forker
from forkfetch.runtime import policy
from forkfetch.runtime.logs import log

_HEALTHY_AFTER = 10.0


class SupervisedChild:
    def __init__(self, role: str, forker: Forker) -> None:
        self.role = role
        self.forker = forker
        self.child: Child | None = None
        self.started_at = 0.0
        self.restart_at = 0.0
        self.failures = 0

    @property
    def needs_child(self) -> bool:
        return self.child is None and time.monotonic() >= self.restart_at

    def start(self, main: Callable[[], object]) -> None:
        self.started_at = time.monotonic()
        try:
            self.child = self.forker.fork(self.role, main)
        except Exception:
            log.exception("Could not start the %s.", self.role)
            self.forget_child()

    def forget_child(self, *, pause: float | None = None) -> float:
        """Returns the pause before the next child. Unless given, it doubles while children keep dying young."""
        now = time.monotonic()
        if pause is None:
            self.failures = 1 if now - self.started_at > _HEALTHY_AFTER else self.failures + 1
            pause = policy.doubling(self.failures, first=0.1, most=10)
        else:
            self.failures = 0
        self.child, self.restart_at = None, now + pause
        return pause

    def keep_running(self, main: Callable[[], object]) -> None:
        if self.child is not None and (ending := self.child.poll()):
            log.warning("The %s %s. Starting another in %g s.", self.role, ending, self.forget_child())
        if self.needs_child:
            self.start(main)

    def stop(self) -> None:
        if self.child is not None:
            self.child.stop()
            self.child = None
