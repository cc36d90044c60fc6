"""Which jobs a worker fetches, and how many, while Redis is short of room."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from forkfetch.protocol import policy, room
from forkfetch.protocol.exchange import Fetch, Settled
from forkfetch.protocol.keys import JOBS_PER_SCRIPT

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_DEBTS_BEFORE_WARNING = 3


class Pace:
    """A worker's jobs pay for its next ones with the bytes that they free.

    So jobs that succeed drain at full speed, and a stream of failures soon stops. One job is then fetched on trial now
    and again, since whatever made the jobs fail may have been mended.
    """

    def __init__(self) -> None:
        self._credit = self._last_fetch = 0  # In bytes.
        self._job_size = 1
        self._debts = 0  # How often a trial has come while the credit was below zero.
        self._trial_at = 0.0
        self.positions: list[int] = []  # Where each queue of the last fetch was in the worker's own order.

    def reordered(self, fetch: Fetch) -> Fetch:
        """The queues that jobs enqueue to come first, or every worker would end up waiting to enqueue more."""
        fed_at = room.worker.fed_at if room.worker else {}
        self.positions = sorted(range(len(fetch.order)), key=lambda at: -fed_at.get(fetch.order[at].decode(), 0))
        return replace(fetch, order=[fetch.order[at] for at in self.positions])

    def most_to_fetch(self) -> int:
        return max(self._credit // self._job_size, int(time.monotonic() >= self._trial_at))

    def note_settled(self, settled: Sequence[Settled], is_all_done: bool) -> None:
        """Each job gives back what its fetch cost, and what it has freed."""
        sizes = growth = 0
        for group in settled:
            done = sum(map(len, group.done))
            succeeded = sum(len(success[0]) for success in group.succeeded)
            sizes += done + succeeded + sum(len(move.text) for move in group.moves)
            growth += sum(len(success[1]) for success in group.succeeded) - succeeded - done
            growth += sum(move.growth for move in group.moves)
        unlisted = max(self._last_fetch - sizes, 0) if is_all_done else 0
        self._credit += sizes - growth + 2 * unlisted
        if self._credit >= (most := JOBS_PER_SCRIPT * self._job_size):
            self._credit, self._debts = most, 0

    def note_fetched(self, jobs: Sequence[bytes]) -> None:
        if not jobs:
            return
        self._last_fetch = sum(map(len, jobs))
        self._job_size = max(self._last_fetch // len(jobs), 1)
        self._debts += self._credit < 0
        self._credit = max(self._credit - self._last_fetch, 0)
        self._trial_at = time.monotonic() + policy.doubling(self._debts + 1, first=_FIRST_PAUSE, most=_LONGEST_PAUSE)
        if self._debts >= _DEBTS_BEFORE_WARNING:
            room.warn("This worker has paused, and tries one job now and then")
