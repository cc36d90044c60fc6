"""Finding jobs: all that match, a page of them, or again those that a page showed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import msgspec

from forkfetch.admin import overview, paging
from forkfetch.admin.filters import Filter
from forkfetch.admin.job_info import STATES, JobInfo, State
from forkfetch.admin.queries import whereabouts
from forkfetch.protocol import browsing, places, scans, search
from forkfetch.protocol.browsing import Bookmark, Needles
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection

_SETS: dict[State, places.SetName] = {"scheduled": "schedule", "retrying": "retry", "dead": "dead"}
_MOST_SIMILAR = 20


class Page(msgspec.Struct, frozen=True):
    """`cursor` is where to go on, if there may be more. `next` is the same as an offset, which a draining queue shifts.

    Offsets and `total` count jobs before they are filtered. `similar_names` contain the name that was asked for.
    """

    jobs: list[JobInfo]
    next: int | None
    total: int
    cursor: str | None = None
    similar_names: tuple[str, ...] = ()


class _Position(NamedTuple):
    place: tuple[str, int, str]
    bookmark: Bookmark


def _order(place: Place) -> tuple[str, int, str]:
    """Names a place, in an order that does not change. That of the lanes' turns does, at every fetch."""
    if place.kind == "queue":
        return place.queue or "", -Lane.read(place.lane).priority, place.lane or ""
    return (place.key if place.kind in ("working", "waiting") else ""), 0, ""


def check_state(state: State) -> None:
    if state not in STATES:
        raise ValueError(f"state must be one of {', '.join(STATES)}, not {state!r}.")


def _places(connection: Connection, state: State, wanted: Filter) -> list[Place]:
    check_state(state)
    found: Iterable[Place]
    if state == "queued":
        lists = places.queues(connection, [wanted.queue] if wanted.queue else None)
        # The plain list too, since that is where Sidekiq puts any job that it moves.
        found = (place for place in lists if not place.lane or wanted.admits_lane(Lane.read(place.lane)))
    elif state == "running":
        held = list(places.working_lists(connection, overview.silent(connection) if wanted.awaits_recovery else None))
        found = compress(held, places.sizes(connection, held))
    else:
        found = [places.of_set(connection.keys, _SETS[state])] if state in _SETS else places.waiting_sets(connection)
    return sorted(set(found), key=_order)


def with_flags(connection: Connection, jobs: list[JobInfo]) -> list[JobInfo]:
    """Flags those that a silent master holds, and those that are being cancelled."""
    if running := [job for job in jobs if job.state == "running"]:
        stranded = {place.key for place in places.working_lists(connection, overview.silent(connection))}
        cancelled = whereabouts.being_cancelled(connection, [job.jid for job in running])
        for job, is_cancelled in zip(running, cancelled, strict=True):
            job.awaits_recovery, job._is_cancelling = job._found.place.key in stranded, is_cancelled
    return jobs


def held(connection: Connection, jid: str) -> JobInfo | None:
    """If a worker has it. This takes no search of the backlog."""
    found = [job for job in matches(connection, "running", Filter(jids=frozenset([jid]))) if job.jid == jid]
    return next(iter(with_flags(connection, found)), None)


def matches(connection: Connection, state: State | None, wanted: Filter) -> Iterator[JobInfo]:
    for each in STATES if state is None else [state]:
        for place in _places(connection, each, wanted):
            jobs = (JobInfo(each, found) for found in search.scan_each(connection, [place], wanted.needles))
            yield from filter(wanted.admits, jobs)


class _Seen(NamedTuple):
    """With no `job`, only how far a search has come."""

    rank: int
    position: _Position
    job: JobInfo | None


def _job(state: State, place: Place, entry: browsing.Entry, start: int = 0) -> JobInfo:
    return JobInfo(state, search.found_in(place, entry.text, entry.score), start + entry.rank, entry.bookmark)


def _walk(
    connection: Connection, state: State, sizes: dict[Place, int], needles: Needles, since: int | _Position, count: int
) -> Iterator[_Seen]:
    end = 0
    for place, size in sizes.items():
        start, end, order = end, end + size, _order(place)
        if not size or (end <= since if isinstance(since, int) else order < since.place):
            continue
        reader = search.reader(place, needles)
        if isinstance(since, int):
            window = reader.at(connection, max(since - start, 0), count)
        else:
            window = reader.after(connection, since.bookmark if order == since.place else None, count)
        while window.last is not None:
            for entry in window.entries:
                job = _job(state, place, entry, start)
                yield _Seen(job._rank, _Position(order, job._bookmark), job)
            if window.has_more and not (window.entries and window.entries[-1].rank == window.last_rank):
                yield _Seen(start + window.last_rank, _Position(order, window.last), None)
            if not window.has_more:
                break
            count = scans.next_count(count, window.size, places.PAGE)
            window = reader.after(connection, window.last, count)


def page(connection: Connection, state: State, wanted: Filter, since: int | str, limit: int) -> Page:
    """`since` is an offset or a cursor."""
    start = since if isinstance(since, int) else paging.from_text(since, _Position)
    listed, deadline = _places(connection, state, wanted), time.monotonic() + paging.LONGEST_SEARCH
    sizes = dict(zip(listed, places.sizes(connection, listed), strict=True))
    jobs, similar, last = list[JobInfo](), set[str](), None
    walk = _walk(connection, state, sizes, wanted.needles, start, min(limit + 1, places.PAGE))
    for seen in walk:
        if seen.job is not None and wanted.admits(seen.job):
            jobs.append(seen.job)
        elif seen.job is not None and wanted.name:
            name = seen.job.name
            if wanted.name in name.lower() and wanted.name != name.lower():
                similar.add(name)
        if len(jobs) == limit or time.monotonic() > deadline:
            last = seen if next(walk, None) else None
            break
    offset, cursor = (last.rank + 1, paging.as_text(last.position)) if last else (None, None)
    names = tuple(sorted(similar)[:_MOST_SIMILAR])
    return Page(with_flags(connection, jobs), offset, sum(sizes.values()), cursor, names)


def ticket(job: JobInfo) -> str:
    """Names a job as it is now, by its bytes. If it runs and comes back, that is another ticket."""
    return paging.as_text(_Position(_order(job._found.place), job._bookmark))


def redeem(connection: Connection, state: State, tickets: Iterable[str], *, nearby: bool = False) -> list[JobInfo]:
    """The jobs that are still where they were. With `nearby`, one that has shifted far in its queue is missed."""
    bookmarks: defaultdict[tuple[tuple[str, int, str], float | None], list[Bookmark]] = defaultdict(list)
    for order, bookmark in (paging.from_text(each, _Position) for each in tickets):
        bookmarks[order, bookmark.score].append(bookmark)
    queues = {order[0] if state == "queued" else "" for order, _ in bookmarks}
    listed = {_order(place): place for queue in queues for place in _places(connection, state, Filter(queue or None))}
    jobs = []
    for (order, _), some in bookmarks.items():
        for entry in search.reader(listed[order]).find(connection, some, nearby=nearby) if order in listed else ():
            job = _job(state, listed[order], entry)
            jobs += [job for bookmark in some if bookmark.digest == job._bookmark.digest]
    return with_flags(connection, jobs)
