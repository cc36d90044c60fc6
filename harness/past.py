"""A made-up past for the history, written as a master would have written it."""

import bisect
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping

from forkfetch.protocol import history
from forkfetch.protocol.history import Cell
from forkfetch.protocol.keys import ALL_NAMES
from forkfetch.redis import Connection
from forkfetch.system._metrics import BUCKET_BOUNDS
from forkfetch.system.shared_state import Outcome


def ages() -> Iterable[tuple[int, int]]:
    """In seconds, oldest first: one for each hour of 30 days and each minute of the last, and what it stands for."""
    hours = ((age, history.HOUR) for age in range(30 * history.DAY, history.DAY, -history.HOUR))
    return itertools.chain(hours, ((age, history.MINUTE) for age in range(history.DAY, -1, -history.MINUTE)))


def runs(counts: Mapping[float, int], **failures: int) -> Cell:
    """`counts` is by the seconds that they took. Those that are not among `failures`, by outcome, succeeded."""
    cell = Counter({history.FIRST_OUTCOME + Outcome[name.upper()]: count for name, count in failures.items()})
    cell[history.FIRST_OUTCOME + Outcome.SUCCEEDED] = sum(counts.values()) - cell.total()
    for seconds, count in counts.items():
        cell[history.FIRST_DURATION + bisect.bisect_left(BUCKET_BOUNDS, seconds)] += count
    return {**+cell, history.MICROSECONDS: int(1e6 * sum(seconds * count for seconds, count in counts.items()))}


class Past:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._identity, self._numbers = connection, os.urandom(6).hex(), itertools.count(1)

    def add(self, age: float, jobs: Mapping[str, Cell], queues: Mapping[str, tuple[int, float]]) -> None:
        """`queues` has each one's depth and wait."""
        total = Counter[int]()
        for cell in jobs.values():
            total.update(cell)
        peak = sum(depth for depth, _ in queues.values()), max((wait for _, wait in queues.values()), default=0)
        peaks = {
            name: {history.DEPTH: depth, history.WAIT_MILLISECONDS: int(1000 * wait)}
            for name, (depth, wait) in {**queues, ALL_NAMES: peak}.items()
        }
        for kind, cells in (
            ("jobs", [*jobs.items(), (ALL_NAMES, dict(total))] if jobs else []),
            ("queues", [*peaks.items()]),
        ):
            for at in range(0, len(cells), 100):
                sample = history.sample(next(self._numbers), kind, cells[at : at + 100])
                history.write(self._connection, self._identity, sample, age)
