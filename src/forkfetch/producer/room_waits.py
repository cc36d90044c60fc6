"""What a worker writes for a job waits until Redis has room, and that time is not counted in the job's timeout."""

import time

from forkfetch.api import running
from forkfetch.protocol import policy, room
from forkfetch.redis.errors import Refused, is_full

_QUIET_FOR = 1.0


class RoomWait:
    """A full Redis refuses a script before it has written anything, so the same call is safe to make again."""

    def __init__(self) -> None:
        self._began, self._refusals = time.monotonic(), 0

    def next_pause(self, error: Refused) -> float:
        """Raises the error if it is not to be waited out."""
        if not (room.worker and is_full(error)):
            raise error
        running.raise_if_interrupted()
        self._refusals += 1
        waited, pause = time.monotonic() - self._began, policy.doubling(self._refusals, first=0.02, most=0.5)
        if run := running.find_run():
            run.stop_clock(waited, pause)
        if waited > _QUIET_FOR:
            room.warn("A job is waiting to write")
        return pause
