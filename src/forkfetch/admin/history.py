"""What the history says about a stretch of time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from forkfetch.protocol import history, stats
from forkfetch.protocol.history import DAY, HOUR, LEVELS, MINUTE, Bucket, Cell
from forkfetch.protocol.keys import ALL_NAMES
from forkfetch.redis import Connection
from forkfetch.system._metrics import BUCKET_BOUNDS
from forkfetch.system.shared_state import Outcome

Period = Literal["1h", "24h", "30d"]

# Each one's length, and that of its points.
PERIODS: dict[Period, tuple[int, int]] = {"1h": (HOUR, MINUTE), "24h": (DAY, 10 * MINUTE), "30d": (30 * DAY, 6 * HOUR)}
OUTCOMES = (*(outcome.name.lower() for outcome in Outcome), "crashed")
SORTS = {"failures": "failures", "time": "seconds", "runs": "runs"}


class RunStats(msgspec.Struct, frozen=True):
    """`failures` are the runs that were `retried`, `dead` or `crashed`. `seconds` is what all took together.

    `p50` and `p95` are in seconds, and None if no run was timed. `name` is "" for all jobs together.
    """

    name: str
    runs: int
    failures: int
    seconds: float
    p50: float | None
    p95: float | None
    succeeded: int
    retried: int
    dead: int
    requeued: int
    discarded: int
    cancelled: int
    expired: int
    crashed: int


class QueueStats(msgspec.Struct, frozen=True):
    """The most jobs that a sample found in it, and the longest that its oldest had waited. "" names all together."""

    name: str
    depth: int
    wait: float


class StatsPoint(msgspec.Struct, frozen=True):
    """`queue` is None if no master took a sample."""

    start: int
    jobs: RunStats
    queue: QueueStats | None


class Stats(msgspec.Struct, frozen=True):
    """Each of `points` is `step` seconds long. They and `total` are of the name and the queue that were asked for."""

    start: int
    end: int
    step: int
    total: RunStats
    jobs: list[RunStats]
    queues: list[QueueStats]
    points: list[StatsPoint]


@dataclass(frozen=True)
class Stretch:
    """One that `is_current` ends in the future."""

    period: Period
    start: int
    end: int
    step: int
    is_current: bool

    @classmethod
    def of(cls, period: Period, until: float | None, now: float) -> "Stretch":
        if period not in PERIODS:
            raise ValueError(f"period must be one of {', '.join(PERIODS)}, not {period!r}.")
        if until is not None and not until > now - 31 * DAY:
            raise ValueError("The history goes back 30 days. Give a later time.")
        (seconds, step), last = PERIODS[period], now if until is None else min(until, now)
        if last - seconds < now - DAY:  # The shorter buckets are gone.
            step = max(step, HOUR)
        end = step * (math.floor(now / step) + 1 if last == now else math.ceil(last / step))
        start = DAY * math.ceil((end - seconds) / DAY) if seconds > DAY else end - seconds
        return cls(period, start, end, step, end > now)

    def fewest_buckets(self) -> Iterator[Bucket]:
        at = self.start
        while at < self.end:
            step = max(each for each, _ in LEVELS if at % each == 0 and (self.is_current or at + each <= self.end))
            yield Bucket(step, at)
            at += step


def _percentile(cell: Cell, share: float) -> float | None:
    """The middle of its bucket or, if every run is in one, their mean. Jobs that expired are the quickest."""
    counts = sorted((field - history.FIRST_DURATION, n) for field, n in cell.items() if field >= history.FIRST_DURATION)
    total, expired = sum(count for _, count in counts), cell.get(history.FIRST_OUTCOME + Outcome.EXPIRED, 0)
    if total <= expired:
        return None
    if len(counts) == 1:
        return cell[history.MICROSECONDS] / 1e6 / total
    left = expired + share * (total - expired)
    bucket = next(bucket for bucket, count in counts if (left := left - count) <= 0)
    return float(f"{BUCKET_BOUNDS[bucket] / 2**0.25:.2g}")


def _summed(name: str, cells: Iterable[Cell | None]) -> RunStats:
    total: Cell = defaultdict(int)
    for cell in filter(None, cells):
        for field, count in cell.items():
            total[field] += count
    counts = [*(total[history.FIRST_OUTCOME + outcome] for outcome in Outcome), total[history.CRASHED]]
    failures = counts[Outcome.RETRIED] + counts[Outcome.DEAD] + counts[-1]
    seconds = total[history.MICROSECONDS] / 1e6
    return RunStats(name, sum(counts), failures, seconds, _percentile(total, 0.5), _percentile(total, 0.95), *counts)


def _peaks(name: str, cells: Iterable[Cell | None]) -> QueueStats:
    found = list(filter(None, cells))
    depth, wait = (
        max((cell.get(field, 0) for cell in found), default=0) for field in (history.DEPTH, history.WAIT_MILLISECONDS)
    )
    return QueueStats(name, depth, wait / 1000)


def in_order(jobs: Iterable[RunStats], sort: str) -> list[RunStats]:
    if sort not in SORTS:
        raise ValueError(f"Jobs can be sorted by {', '.join(SORTS)}, and not by {sort[:40]!r}.")
    return sorted(jobs, key=lambda each: (-getattr(each, SORTS[sort]), -each.runs, each.name))


def jobs(connection: Connection, stretch: Stretch) -> list[RunStats]:
    return [_summed(*each) for each in history.of_all_names(connection, "jobs", list(stretch.fewest_buckets()))]


def queues(connection: Connection, stretch: Stretch) -> list[QueueStats]:
    """Those that held a job, the longest wait first."""
    cells = history.of_all_names(connection, "queues", list(stretch.fewest_buckets()))
    return sorted((_peaks(*each) for each in cells), key=lambda each: -each.wait)


def points(
    connection: Connection, stretch: Stretch, name: str = ALL_NAMES, queue: str = ALL_NAMES
) -> tuple[RunStats, list[StatsPoint]]:
    """And their total."""
    step = max(each for each, _ in LEVELS if each <= stretch.step)
    buckets = [Bucket(step, at) for at in range(stretch.start, stretch.end, step)]
    per_point = stretch.step // step
    runs = history.of_name(connection, "jobs", buckets, history.stored_name(name))
    samples = history.of_name(connection, "queues", buckets, ALL_NAMES)
    peaks = history.of_name(connection, "queues", buckets, history.stored_name(queue)) if queue else samples
    parts = (slice(at, at + per_point) for at in range(0, len(buckets), per_point))
    return _summed(name, runs), [
        StatsPoint(
            buckets[part.start].start,
            _summed(name, runs[part]),
            _peaks(queue, peaks[part]) if any(samples[part]) else None,
        )
        for part in parts
    ]


def read(connection: Connection, period: Period, until: float | None, name: str, queue: str) -> Stats:
    stretch = Stretch.of(period, until, stats.time(connection))
    total, timeline = points(connection, stretch, name, queue)
    of_jobs = [total] if name and total.runs else in_order(jobs(connection, stretch), "failures")
    if name and not total.runs and (of_jobs := [one for one in of_jobs if one.name.lower() == name.lower()][:1]):
        total, timeline = points(connection, stretch, of_jobs[0].name, queue)
    of_queues = [one for one in queues(connection, stretch) if queue in (ALL_NAMES, one.name)]
    return Stats(stretch.start, stretch.end, stretch.step, total, of_jobs, of_queues, timeline)
