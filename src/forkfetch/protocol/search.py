"""Listing and searching stored jobs, a page at a time, so that Redis is never held for long.

A withdrawn entry, which is the text that a cancelled job has left deep in a queue, is no job and is left out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from forkfetch.protocol import places, scans
from forkfetch.protocol.browsing import Needles, Reader
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.places import PAGE, Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_SCAN_MATCHING = Script("search/scan_matching")
_DROP_WITHDRAWN = Script("search/drop_withdrawn")


class Found(NamedTuple):
    """`score` is None in a list."""

    place: Place
    text: bytes
    score: float | None

    @property
    def entry(self) -> bytes:
        """As it is stored."""
        return f"{self.place.queue}\n".encode() + self.text if self.place.kind == "waiting" else self.text


def found_in(place: Place, entry: bytes, score: bytes | None) -> Found:
    if place.kind == "waiting":  # There a job is stored after its queue's name.
        queue, _, entry = entry.partition(b"\n")
        place = msgspec.structs.replace(place, queue=queue.decode())
    return Found(place, entry, None if score is None else float(score))


def reader(place: Place, needles: Needles = ()) -> Reader:
    """The next to run comes first, or the last to die."""
    return Reader(
        place.key, "list" if place.is_list else "latest" if place.kind == "dead" else "earliest", needles, True
    )


def scan_matching(
    connection: Connection, place: Place, needles: Needles = (), *, exact: str = "", with_withdrawn: bool = False
) -> Iterator[Found]:
    """Every entry that holds `needles` and `exact`, and stays put. A list is read from its back, a set in no order."""
    request = {"key": place.key, "count": PAGE, "needles": needles, "exact": exact, "with_withdrawn": with_withdrawn}
    seen: dict[bytes, int] = {}
    for [reply] in scans.pages(connection, lambda cursor: connection.run(_SCAN_MATCHING, request | {"cursor": cursor})):
        copies: Counter[bytes] = Counter()  # Pages overlap, so only a repeat within one is a second job.
        for entry, score in reply:
            copies[entry] += 1
            if copies[entry] > seen.get(entry, 0):
                seen[entry] = copies[entry]
                yield found_in(place, entry, score)


def find(
    connection: Connection, among: Callable[[Connection], Iterable[Place]], jid: str
) -> Iterator[tuple[Place, Payload]]:
    """Each of these places where the job is seen, as it moves along."""
    for place in among(connection):
        for found in scan_matching(connection, place, exact=jid):
            job = readable(found.text)
            if job is not None and job.jid == jid:
                yield found.place, job


def drop_withdrawn(connection: Connection) -> None:
    """Those at the front of each queue. In one that no worker serves, nothing else would."""
    if connection.call("EXISTS", connection.keys.withdrawn):
        for queue in list(places.queues(connection)):
            while connection.run(_DROP_WITHDRAWN, {"source": queue}):
                pass
