"""When to read the status of each job that is waited for."""

import heapq
import itertools
import math

from forkfetch.producer.requests import Watch

_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.5
_PAUSE_WHILE_AWAY = 0.25


class Polls:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Watch]] = []
        self._order = itertools.count()

    def add(self, watch: Watch) -> None:
        heapq.heappush(self._heap, (watch.due, next(self._order), watch))

    def repeat(self, watch: Watch, now: float, *, redis_is_away: bool) -> None:
        pause = min((now - watch.began) / 10, _LONGEST_PAUSE)
        step = _PAUSE_WHILE_AWAY if redis_is_away else _SHORTEST_PAUSE
        # On a multiple of the step, so that thousands of polls share a few round trips.
        watch.due = min((max(now, now + pause - step) // step + 1) * step, watch.until)
        self.add(watch)

    def next_due(self) -> float:
        while self._heap and not self._heap[0][2].is_wanted:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def take_due(self, now: float, most: int) -> list[Watch]:
        due: list[Watch] = []
        while len(due) < most and self.next_due() <= now:
            due.append(heapq.heappop(self._heap)[2])
        return due
