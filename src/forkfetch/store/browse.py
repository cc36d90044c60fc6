"""Listing and filtering stored jobs for people, in steps that never hold Redis for long."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forkfetch.store import keys, moves, search
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Place
from forkfetch.store.scripts import Script

_BROWSE = Script("search/browse")
_SCAN_MATCHING = Script("search/scan_matching")


class Found(NamedTuple):
    """`score` is None in a list."""

    place: Place
    text: bytes
    score: float | None


def _is_list(place: Place) -> bool:
    return place.kind in ("queue", "working")


def _found(place: Place, entry: bytes, score: bytes | None) -> Found:
    return Found(*search.unwrap(place, entry), None if score is None else float(score))


def waiting_places(connection: Connection) -> list[Place]:
    ids = {id for page in search.members(connection, keys.LIMITS) for id in page}
    return [Place("waiting", keys.WAITING + id.decode()) for id in sorted(ids)]


def sizes(connection: Connection, places: Sequence[Place]) -> list[int]:
    return connection.pipeline(("LLEN" if _is_list(place) else "ZCARD", place.key) for place in places)


def window(connection: Connection, place: Place, first: int, count: int, needle: str) -> dict[int, Found]:
    """By rank, those of `count` entries that hold `needle`. The next to run ranks first, or the last to die."""
    order = "list" if _is_list(place) else "latest" if place == moves.DEAD else "earliest"
    reply = connection.run(_BROWSE, place.key, order, first, count, needle)
    return {rank: _found(place, entry, score) for rank, entry, score in reply}


def scan_matching(connection: Connection, place: Place, needle: str) -> Iterator[Found]:
    """Every entry that holds `needle` and stays put meanwhile. A list is read from its back, a set in no order."""
    cursor = None
    seen: dict[bytes, int] = {}
    while cursor != b"0":
        cursor, reply = connection.run(_SCAN_MATCHING, place.key, cursor or 0, search.PAGE, needle)
        copies: Counter[bytes] = Counter()  # Pages overlap, so only a repeat within one is a second job.
        for entry, score in reply:
            copies[entry] += 1
            if copies[entry] > seen.get(entry, 0):
                seen[entry] = copies[entry]
                yield _found(place, entry, score)
