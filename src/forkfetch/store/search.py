"""Listing and searching stored jobs, a page at a time, so that Redis is never held for long.

A withdrawn entry, which is the text that a cancelled job has left deep in a queue, is no job and is left out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from forkfetch.encoding.payloads import Payload, readable
from forkfetch.store import places, scans
from forkfetch.store.connection import Connection
from forkfetch.store.places import PAGE, Place
from forkfetch.store.scripts import Script

_BROWSE = Script("search/browse")
_SCAN_MATCHING = Script("search/scan_matching")
_DROP_WITHDRAWN = Script("search/drop_withdrawn")


class Found(NamedTuple):
    """`score` is None in a list."""

    place: Place
    text: bytes
    score: float | None


def _found(place: Place, entry: bytes, score: bytes | None) -> Found:
    if place.kind == "waiting":  # There a job is stored after its queue's name.
        queue, _, entry = entry.partition(b"\n")
        place = msgspec.structs.replace(place, queue=queue.decode())
    return Found(place, entry, None if score is None else float(score))


def window(connection: Connection, place: Place, first: int, count: int, needle: str) -> dict[int, Found]:
    """By rank, those of `count` entries that hold `needle`. The next to run ranks first, or the last to die."""
    order = "list" if place.is_list else "latest" if place.kind == "dead" else "earliest"
    request = {"key": place.key, "order": order, "first": first, "count": count, "needle": needle}
    return {rank: _found(place, entry, score) for rank, entry, score in connection.run(_BROWSE, request)}


def scan_matching(
    connection: Connection, place: Place, needle: str = "", *, any_case: bool = False, with_withdrawn: bool = False
) -> Iterator[Found]:
    """Every entry that holds `needle` and stays put meanwhile. A list is read from its back, a set in no order."""
    request = {"key": place.key, "count": PAGE, "needle": needle, "any_case": any_case and bool(needle)}
    request["with_withdrawn"] = with_withdrawn
    seen: dict[bytes, int] = {}
    for [reply] in scans.pages(connection, lambda cursor: connection.run(_SCAN_MATCHING, request | {"cursor": cursor})):
        copies: Counter[bytes] = Counter()  # Pages overlap, so only a repeat within one is a second job.
        for entry, score in reply:
            copies[entry] += 1
            if copies[entry] > seen.get(entry, 0):
                seen[entry] = copies[entry]
                yield _found(place, entry, score)


def find(
    connection: Connection, among: Callable[[Connection], Iterable[Place]], jid: str
) -> Iterator[tuple[Place, Payload]]:
    """Each of these places where the job is seen, as it moves along."""
    for place in among(connection):
        for found in scan_matching(connection, place, jid):
            job = readable(found.text)
            if job is not None and job.jid == jid:
                yield found.place, job


def drop_withdrawn(connection: Connection) -> None:
    """Those at the front of each queue. In one that no worker serves, nothing else would."""
    if connection.call("EXISTS", connection.keys.withdrawn):
        for queue in list(places.queues(connection)):
            while connection.run(_DROP_WITHDRAWN, {"source": queue}):
                pass
