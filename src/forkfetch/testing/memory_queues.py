"""The order in which captured jobs run: by when they are due, and then as lua/lib/turns.lua has it."""

import heapq
import itertools
from collections import defaultdict, deque
from dataclasses import dataclass, field

from forkfetch.protocol.payloads import Payload


@dataclass(eq=False)
class Entry:
    due: float
    job: Payload
    queue: str
    delay: float | None = None
    at: float | None = None


@dataclass
class MemoryQueues:
    """All queues count as one. An entry that is taken out of `pending` is skipped when its turn comes."""

    pending: dict[str, Entry] = field(default_factory=dict)
    now: float = 0
    _later: list[tuple[float, int, bool, Entry]] = field(default_factory=list)  # A heap.
    _order: "itertools.count[int]" = field(default_factory=itertools.count)
    # By priority, each key's jobs, in the order of the keys' turns.
    _turns: defaultdict[int, dict[str, deque[Entry]]] = field(default_factory=lambda: defaultdict(dict))

    def put(self, entry: Entry, *, at_front: bool = False) -> None:
        self.pending[entry.job.jid] = entry
        heapq.heappush(self._later, (entry.due, next(self._order), at_front, entry))

    def take_next(self) -> Entry:
        """Only while something is pending. With nothing due, the clock jumps."""
        while True:
            while self._later and (self._later[0][0] <= self.now or not self._turns):
                self._make_due(*heapq.heappop(self._later)[2:])
            entry = self._take_turn()
            if self.pending.get(entry.job.jid) is entry:
                return self.pending.pop(entry.job.jid)

    def _make_due(self, at_front: bool, entry: Entry) -> None:
        if self.pending.get(entry.job.jid) is entry:
            self.now, (priority, key) = max(self.now, entry.due), entry.job.lane
            jobs = self._turns[priority].setdefault(key, deque())
            (jobs.appendleft if at_front else jobs.append)(entry)

    def _take_turn(self) -> Entry:
        lanes = self._turns[priority := max(self._turns)]
        jobs = lanes.pop(key := next(iter(lanes)))
        entry = jobs.popleft()
        if jobs:
            lanes[key] = jobs
        elif not lanes:
            del self._turns[priority]
        return entry
