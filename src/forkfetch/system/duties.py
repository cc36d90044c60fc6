"""Running a loop's duties, so that an error in one stops no other."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from forkfetch.logs.logger import log, printable
from forkfetch.protocol import policy
from forkfetch.redis.errors import Refused, StoreError, Unavailable
from forkfetch.system.shared_state import SharedText

LONGEST_PAUSE = 5.0
_FORGOTTEN_AFTER = 3 * LONGEST_PAUSE  # One that has not been tried again is no longer due.
_LOGGED_EVERY = 300


class DutyFailed(Exception):
    """Its message says all there is to say, so no traceback is logged."""


@dataclass
class _Failure:
    line: str
    count: int
    retry_at: float


class Duties:
    """Those that are failing are listed in `shown`, from where the heartbeat takes them to `doctor`."""

    def __init__(self, shown: SharedText) -> None:
        self._shown = shown
        self._failing: dict[str, _Failure] = {}
        self._logged_at: dict[str, float] = {}
        shown.write("")

    def attempt(self, name: str, duty: Callable[[], float | None]) -> float:
        """Returns when to call again: what the duty says or, if it fails, after a pause. Raises only Unavailable."""
        now = time.monotonic()
        if (failure := self._failing.get(name)) and now < failure.retry_at:
            return failure.retry_at
        try:
            due_at = duty()
        except Unavailable:
            raise
        except Exception as error:
            return self._note_failure(name, error)
        if self._failing:
            others = ((other, each) for other, each in self._failing.items() if other != name)
            self._failing = {other: each for other, each in others if now < each.retry_at + _FORGOTTEN_AFTER}
            self._show()
        return math.inf if due_at is None else due_at

    def _note_failure(self, name: str, error: Exception) -> float:
        expected, now = isinstance(error, StoreError | DutyFailed), time.monotonic()
        cause = "Redis refuses it: " if isinstance(error, Refused) else "" if expected else f"{type(error).__name__}: "
        line = printable(f"{name} is failing: {cause}{error}"[:500])
        count = self._failing[name].count + 1 if name in self._failing else 1
        self._failing[name] = _Failure(line, count, now + policy.doubling(count, first=0.1, most=LONGEST_PAUSE))
        self._show()
        if now > self._logged_at.get(name, -math.inf) + _LOGGED_EVERY:
            self._logged_at[name] = now
            log.error("%s%s (it will be tried again)", line[0].upper(), line[1:], exc_info=not expected)
        return self._failing[name].retry_at

    def _show(self) -> None:
        self._shown.write("\n".join(failure.line for failure in self._failing.values()))
