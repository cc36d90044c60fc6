"""Dead or retrying jobs, counted by name and error."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from forkfetch.admin.filters import NO_ERROR
from forkfetch.admin.job_info import JobInfo
from forkfetch.protocol import places, scans, search
from forkfetch.protocol.browsing import STEP, Entry
from forkfetch.protocol.payloads import in_seconds
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection

Failed = Literal["dead", "retrying"]


class ErrorGroup(msgspec.Struct, frozen=True):
    """`error_message` is that of the last to fail. `first_at` is the first failure of any of these jobs."""

    name: str
    error_class: str
    error_message: str
    count: int
    first_at: float | None
    last_at: float | None


class Tally(NamedTuple):
    """The largest group comes first."""

    groups: list[ErrorGroup]
    counted: int
    is_complete: bool


class _Failure(msgspec.Struct):
    """The few fields that are needed, which decode several times as fast as a whole payload."""

    name: str = msgspec.field(name="class")
    error_class: str | None = None
    error_message: str | None = None
    failed_at: float | None = None
    retried_at: float | None = None


_decode = msgspec.json.Decoder(_Failure).decode


@dataclass
class _Count:
    latest: _Failure
    count: int = 0
    first_at: float = math.inf
    last_at: float = -math.inf

    def add(self, failure: _Failure, died_at: float | None) -> None:
        first = in_seconds(failure.failed_at) or died_at
        last = died_at or in_seconds(failure.retried_at) or first
        self.count, self.first_at = self.count + 1, min(self.first_at, first or math.inf)
        if last and last > self.last_at:
            self.latest, self.last_at = failure, last

    def group(self) -> ErrorGroup:
        first, last = (at if math.isfinite(at) else None for at in (self.first_at, self.last_at))
        latest = self.latest
        return ErrorGroup(latest.name, _error_class(latest), latest.error_message or "", self.count, first, last)


def _error_class(failure: _Failure) -> str:
    return (failure.error_class or "").strip() or NO_ERROR


def _failure(place: Place, entry: Entry) -> _Failure:
    try:
        if (failure := _decode(entry.text)).name:
            return failure
    except (ValueError, RecursionError):
        pass
    job = JobInfo("dead", search.Found(place, entry.text, None))
    return _Failure(job.name, job.error_class, job.error_message)


def tally(connection: Connection, state: Failed, most: float = math.inf) -> Tally:
    """Of the last `most` to die, or the next to be retried. Letter case does not count, as in a Filter."""
    if state not in ("dead", "retrying"):
        raise ValueError(f"state must be dead or retrying, not {state!r}.")
    place = places.of_set(connection.keys, "dead" if state == "dead" else "retry")
    reader, counts = search.reader(place), dict[tuple[str, str], _Count]()
    counted, step, bookmark = 0, STEP, None
    while counted < most:
        window = reader.after(connection, bookmark, int(min(step, most - counted)))
        for entry in window.entries:
            failure = _failure(place, entry)
            if (key := (failure.name.strip().lower(), _error_class(failure).lower())) not in counts:
                counts[key] = _Count(failure)
            counts[key].add(failure, float(entry.score or 0) if state == "dead" else None)
        counted, step = counted + len(window.entries), scans.next_count(step, window.size, places.PAGE)
        if (bookmark := window.next) is None:
            break
    groups = sorted((each.group() for each in counts.values()), key=lambda each: (-each.count, each.name))
    return Tally(groups, counted, bookmark is None)
