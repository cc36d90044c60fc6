"""A worker's pauses while Redis does not answer it."""

import time
from collections.abc import Callable

from forkfetch.logs.logger import log
from forkfetch.protocol import policy
from forkfetch.redis.errors import StoreError, Unavailable
from forkfetch.system.shared_state import WorkerState


class Backoff:
    def __init__(self, state: WorkerState) -> None:
        self._state = state
        self.failures = 0
        self._last_complaint = ""

    def pause(self, error: StoreError, sleep: Callable[[float], object] = time.sleep) -> None:
        self._state.can_fetch = False
        # The master reports an outage, once. Only what it would not notice is reported here.
        if not isinstance(error, Unavailable) and str(error) != self._last_complaint:
            self._last_complaint = str(error)
            log.warning("Redis refuses this worker, which will keep trying: %s", error)
        self.failures += 1
        sleep(policy.doubling(self.failures - 1, first=0.02, most=0.5))

    def reset(self) -> None:
        self.failures, self._last_complaint, self._state.can_fetch = 0, "", True
