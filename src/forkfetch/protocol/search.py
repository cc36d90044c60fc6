"""Searching stored jobs, a page at a time, so that Redis is never held for long. Payloads with tombstones are left out.

The reaper and `cancel` must miss no job, so a search reads a queue from its back, where a fetch shifts nothing.
browsing.py reads from the front, as people want. It cannot tell how far a row of identical entries has drained.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from forkfetch.protocol import places
from forkfetch.protocol.browsing import Needles, Reader
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.places import PAGE, Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_SCAN = Script("inspect/search", "scan")
_DROP_ENDED = Script("scripts/operating", "drop_ended")

_PLACES_PER_PAGE = 250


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
        place.key, "list" if place.is_list else "latest" if place.kind == "dead" else "earliest", needles, place.kind
    )


def pages(
    connection: Connection, script: Script, request: Mapping[str, object], among: Iterable[Place]
) -> Iterator[tuple[list[Place], Any]]:
    """Run a script of lua/features/paging.lua over these places. Gives each call's places, and what it found.

    A cursor means nothing to another server, so on a new connection a place is read from its start again.
    """
    rest, some, cursor, opened = iter(among), list[Place](), "0", 0
    while some := some or list(islice(rest, _PLACES_PER_PAGE)):
        sent = some if cursor == "0" else some[:1]
        finished, next_cursor, found = connection.run(script, {**request, "places": sent, "cursor": cursor})
        is_sound, opened = cursor == "0" or opened == connection.times_opened, connection.times_opened
        yield sent, found
        some, cursor = (some[finished:], next_cursor.decode()) if is_sound else (some, "0")


def scan_each(
    connection: Connection, among: Iterable[Place], needles: Needles = (), *, exact: str = "", with_ended: bool = False
) -> Iterator[Found]:
    """Every entry that holds `needles` and `exact`, and stays put. A list is read from its back, a set in no order."""
    request = {"count": PAGE, "needles": needles, "exact": exact, "with_ended": with_ended}
    seen: Counter[tuple[str, bytes]] = Counter()
    for sent, found in pages(connection, _SCAN, request, among):
        copies: Counter[tuple[str, bytes]] = Counter()  # Pages overlap, so only a repeat within one is a second job.
        for position, entry, score in found:
            key = sent[position].key, entry
            copies[key] = copies[key] + 1 if score is None else 1
            if copies[key] > seen[key]:
                seen[key] = copies[key]
                yield found_in(sent[position], entry, score)


def find(
    connection: Connection, among: Callable[[Connection], Iterable[Place]], jid: str
) -> Iterator[tuple[Place, Payload]]:
    """Each of these places where the job is seen, as it moves along."""
    for found in scan_each(connection, among(connection), exact=msgspec.json.encode(jid).decode()[1:-1]):
        job = readable(found.text)
        if job is not None and job.jid == jid:
            yield found.place, job


def drop_ended(connection: Connection) -> None:
    """The payloads with tombstones at the front of each queue. In a queue that no worker serves, nothing else would."""
    if connection.call("EXISTS", connection.keys.tombstones):
        for queue in list(places.queues(connection)):
            while connection.run(_DROP_ENDED, {"source": queue}):
                pass
