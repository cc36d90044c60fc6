"""The places where a job can be, and finding those that exist."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.store.connection import Connection
from forkfetch.store.keys import Keys
from forkfetch.store.scripts import Script

_SIZES = Script("search/sizes")
_OLDEST = Script("search/oldest_jobs")

SetName = Literal["schedule", "retry", "dead"]

PAGE = 1000


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A queue and a working list are lists, and the rest sorted sets."""

    kind: Literal["queue", "working", "waiting"] | SetName
    key: str
    queue: str | None = None

    @property
    def is_list(self) -> bool:
        return self.kind in ("queue", "working")


class Oldest(NamedTuple):
    """A list's length, the job that has been on it longest, and that job's size before any abridging."""

    length: int
    text: bytes | None
    size: int


def of_queue(keys: Keys, name: str) -> Place:
    return Place("queue", keys.queue + name, name)


def of_set(keys: Keys, name: SetName) -> Place:
    return Place(name, getattr(keys, name))


def members(connection: Connection, key: str, count: int = PAGE) -> Iterator[list[bytes]]:
    """A sorted set's members, in pages."""
    cursor = None
    while cursor != b"0":
        cursor, found = connection.call("ZSCAN", key, cursor or 0, "COUNT", count)
        yield found[::2]


def queues(connection: Connection) -> list[Place]:
    names = sorted(name.decode(errors="replace") for name in connection.call("SMEMBERS", connection.keys.queues))
    return [of_queue(connection.keys, name) for name in names]


def waiting_sets(connection: Connection) -> Iterator[Place]:
    """One may come twice."""
    for page in members(connection, connection.keys.limits):
        yield from (Place("waiting", connection.keys.waiting + limit.decode()) for limit in page)


def pending(connection: Connection) -> Iterator[Place]:
    """Everywhere that a job can be before it is fetched, in the direction that jobs flow."""
    yield of_set(connection.keys, "schedule")
    yield of_set(connection.keys, "retry")
    yield from waiting_sets(connection)
    yield from queues(connection)


def working_lists(connection: Connection) -> Iterator[Place]:
    for identity in connection.call("HKEYS", connection.keys.registry):
        lists = connection.call("HGETALL", connection.keys.lists.encode() + identity)
        for key, queue in zip(lists[::2], lists[1::2], strict=True):
            yield Place("working", key.decode(), queue.decode())


def sizes(connection: Connection, places: list[Place]) -> list[int]:
    steps = (places[first : first + PAGE] for first in range(0, len(places), PAGE))
    return [size for step in steps for size in connection.run(_SIZES, {"places": step})]


def oldest_of_some(connection: Connection, lists: Sequence[bytes], most_bytes: int) -> list[Oldest]:
    """In one short step, and so only of the first few lists. A job over `most_bytes` is abridged."""
    return [Oldest(*found) for found in connection.run(_OLDEST, {"most_bytes": most_bytes}, *lists[:PAGE])]


def oldest(connection: Connection, lists: Sequence[bytes]) -> list[Oldest]:
    found: list[Oldest] = []
    while len(found) < len(lists):
        found += oldest_of_some(connection, lists[len(found) :], 65536)
    return found
