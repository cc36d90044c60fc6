"""How far this process may take a full Redis past its maxmemory (lua/core/room.lua)."""

import math
import time
from collections.abc import Callable

from forkfetch.logs.logger import log
from forkfetch.protocol.keys import ALLOWANCE_PERCENT, LEAST_ALLOWANCE

# How many times the allowance this process may use. A worker sets this.
allowances: Callable[[], int] = lambda: 0  # noqa: E731
IN_WORKER = 1
IN_STOPPING_WORKER = 2  # A job that waited through a stop would be killed, and would do its work again.

_WARNING_PAUSE = 60
_warned_at = -math.inf


def allowance(maxmemory: int) -> int:
    return max(maxmemory * ALLOWANCE_PERCENT // 100, LEAST_ALLOWANCE)


def warn(effect: str) -> None:
    global _warned_at
    if time.monotonic() > _warned_at + _WARNING_PAUSE:
        _warned_at = time.monotonic()
        log.warning("%s, since Redis is full. `forkfetchctl doctor` says what fills it.", effect)
