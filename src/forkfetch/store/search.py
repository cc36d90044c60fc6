"""Looking through the places where jobs are, a page at a time, so that Redis is never held for long."""

from collections.abc import Iterator

from forkfetch.encoding.payloads import Payload, readable
from forkfetch.store import keys, moves
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Place
from forkfetch.store.scripts import Script

_SEARCH = Script("search/search")

PAGE = 1000


def members(connection: Connection, key: str, count: int = PAGE) -> Iterator[list[bytes]]:
    """A sorted set's members, in pages."""
    cursor = None
    while cursor != b"0":
        cursor, found = connection.call("ZSCAN", key, cursor or 0, "COUNT", count)
        yield found[::2]


def queue_names(connection: Connection) -> list[str]:
    return sorted(name.decode(errors="replace") for name in connection.call("SMEMBERS", keys.QUEUES))


def pending_places(connection: Connection) -> Iterator[Place]:
    """Everywhere that a job can be before it is fetched, in the direction that jobs flow."""
    yield moves.SCHEDULE
    yield moves.RETRY
    for page in members(connection, keys.LIMITS):
        yield from (Place("waiting", keys.WAITING + limit.decode()) for limit in page)
    yield from map(moves.queue_place, queue_names(connection))


def working_places(connection: Connection) -> Iterator[Place]:
    for identity in connection.call("HKEYS", keys.REGISTRY):
        lists = connection.call("HGETALL", keys.LISTS.encode() + identity)
        for key, queue in zip(lists[::2], lists[1::2], strict=True):
            yield Place("working", key.decode(), queue.decode())


def unwrap(place: Place, entry: bytes) -> tuple[Place, bytes]:
    """An entry's exact place and its job's text. A waiting job is stored after its queue's name."""
    if place.kind != "waiting":
        return place, entry
    queue, _, text = entry.partition(b"\n")
    return Place("waiting", place.key, queue.decode()), text


def containing(connection: Connection, place: Place, needle: str) -> Iterator[tuple[Place, bytes]]:
    """The entries whose text holds `needle`. One may come twice."""
    cursor = None
    while cursor != b"0":
        cursor, entries = connection.run(_SEARCH, place.key, cursor or 0, PAGE, needle)
        yield from (unwrap(place, entry) for entry in entries)


def find_pending(connection: Connection, jid: str) -> Iterator[tuple[Place, Payload]]:
    """Each place where the job is seen, as it moves along."""
    for place in pending_places(connection):
        for found_at, text in containing(connection, place, jid):
            job = readable(text)
            if job is not None and job.jid == jid:
                yield found_at, job
