"""The places where a job can be, and finding those that exist."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from forkfetch.store.connection import Connection
from forkfetch.store.keys import Keys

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
    return connection.pipeline(("LLEN" if place.is_list else "ZCARD", place.key) for place in places)
