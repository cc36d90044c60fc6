"""Writes the history, from what the workers count in shared memory. Nothing depends on it."""

import itertools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from forkfetch.master.slices import SLICE_SECONDS
from forkfetch.protocol import history, registry, stats
from forkfetch.protocol.history import Cell, Kind, Sample
from forkfetch.protocol.keys import ALL_NAMES, LONGEST_UNWRITTEN
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, is_full
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import Outcome

BEATS_PER_SAMPLE = 5

_NAMES_PER_WRITE = 100


def _cell(words: Counter[int]) -> Cell:
    """From a row of MetricsByName."""
    outcomes = {history.FIRST_OUTCOME + outcome: words[outcome] for outcome in Outcome}
    shift = history.FIRST_DURATION - len(Outcome) - 1
    durations = {at + shift: count for at, count in words.items() if at > len(Outcome)}
    counts = {field: count for field, count in (outcomes | durations).items() if count}
    return {history.MICROSECONDS: words[len(Outcome)] // 1000, **counts}


class HistoryRecorder:
    """A sample is taken and written in short steps. What a full Redis refuses waits here, with its time."""

    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self._interval = min(BEATS_PER_SAMPLE * context.settings.beat, history.MINUTE / 2)
        self._sample_at = time.monotonic() + context.settings.beat
        self._write_at = 0.0
        self._steps: Iterator[None] = iter(())
        self._counted: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._unwritten: deque[tuple[float, Sample]] = deque()
        self._numbers = itertools.count(1)

    def step(self, connection: Connection) -> float:
        now = time.monotonic()
        if now >= self._sample_at:
            self._sample_at = now + (history.MINUTE if self._unwritten else self._interval)
            self._steps = itertools.chain(self._sample_jobs(), self._sample_queues(connection))
        for _ in itertools.chain(self._steps, self._write(connection)):
            if time.monotonic() > now + SLICE_SECONDS:
                self._sample_at = max(self._sample_at, now + self._interval)  # So that a long one gets to its end.
                return 0
        return min(self._sample_at, self._write_at) if self._unwritten else self._sample_at

    def finish(self, connection: Connection, deadline: float) -> None:
        self._write_at = 0
        for _ in itertools.chain(self._sample_jobs(), self._write(connection)):
            if time.monotonic() > deadline:
                return

    def _sample_jobs(self) -> Iterator[None]:
        for slot in self.context.shared.slots:
            for name, words in slot.metrics.news():
                self._counted[name].update(words)
                self._counted[ALL_NAMES].update(words)
            yield
        if self._counted:
            self._add("jobs", {name: _cell(words) for name, words in self._counted.items()})
            self._counted.clear()

    def _sample_queues(self, connection: Connection) -> Iterator[None]:
        """One master does this for all. It writes the total even of empty queues, which shows that it was there."""
        lease = connection.keys.history_lease
        if (now := registry.take_lease(connection, lease, self.context.identity, 2 * self._interval)) is None:
            return
        peaks, depth, wait = {}, 0, 0
        for queue in stats.queues(connection, now, self.context.queues.names):
            if queue.depth:
                waited = int(1000 * min(queue.latency, 1e9))
                peaks[history.stored_name(queue.name)] = {history.DEPTH: queue.depth, history.WAIT_MILLISECONDS: waited}
                depth, wait = depth + queue.depth, max(wait, waited)
            yield
        self._add("queues", peaks | {ALL_NAMES: {history.DEPTH: depth, history.WAIT_MILLISECONDS: wait}})

    def _add(self, kind: Kind, cells: dict[str, Cell]) -> None:
        items, now = list(cells.items()), time.monotonic()
        for at in range(0, len(items), _NAMES_PER_WRITE):
            self._unwritten.append((now, history.sample(next(self._numbers), kind, items[at : at + _NAMES_PER_WRITE])))

    def _write(self, connection: Connection) -> Iterator[None]:
        while self._unwritten and (now := time.monotonic()) >= self._write_at:
            taken_at, sample = self._unwritten[0]
            try:
                if now - taken_at < LONGEST_UNWRITTEN:
                    history.write(connection, self.context.identity, sample, now - taken_at)
            except Refused as error:
                if not is_full(error):
                    raise
                self._write_at = now + self._interval
                return
            self._unwritten.popleft()
            self._sample_at = min(self._sample_at, now + self._interval)
            yield
