"""The places where a job can be, and finding those that exist."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol import lanes, scans
from forkfetch.protocol.keys import Keys
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_SIZES = Script("inspect/state", "sizes")
_ENDS = Script("inspect/state", "ends_of_lists")

SetName = Literal["schedule", "retry", "dead"]

PAGE = 1000


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A queue and a working list are lists, and the rest sorted sets. A `lane` is a queue's, or a `limit`'s."""

    kind: Literal["queue", "working", "waiting"] | SetName
    key: str
    queue: str | None = None
    lane: str | None = None
    limit: str | None = None

    @property
    def is_list(self) -> bool:
        return self.kind in ("queue", "working")


class End(NamedTuple):
    """A list's length, its oldest or its newest job, and that job's size before any abridging."""

    length: int
    text: bytes | None
    size: int


def of_queue(keys: Keys, name: str) -> Place:
    return Place("queue", keys.queue + name, name)


def of_lane(keys: Keys, queue: str, lane: str) -> Place:
    return Place("queue", f"{keys.lane}{lane}:{queue}", queue, lane)


def of_set(keys: Keys, name: SetName) -> Place:
    return Place(name, getattr(keys, name))


def queue_names(connection: Connection) -> list[str]:
    return sorted(name.decode(errors="replace") for name in connection.call("SMEMBERS", connection.keys.queues))


def queues(connection: Connection, names: Sequence[str] | None = None) -> Iterator[Place]:
    """The lists of these queues, or of all. Each queue's are in the order of their priorities."""
    keys, with_lanes = connection.keys, lanes.counts(connection)
    for name in queue_names(connection) if names is None else names:
        plain = [of_queue(keys, name)]
        for lane in lanes.in_turn(connection, keys.turns + name) if name.encode() in with_lanes else ():
            if plain and Lane.read(lane).priority <= 0:
                yield plain.pop()
            yield of_lane(keys, name, lane)
        yield from plain


def waiting_sets_of(connection: Connection, limit_ids: Sequence[bytes]) -> Iterator[list[Place]]:
    """For each limit, the sets that its waiters are in."""
    keys, limits = connection.keys, [limit.decode() for limit in limit_ids]
    listed = connection.pipeline(("ZRANGE", keys.waiting_queues + limit, 0, -1) for limit in limits)
    lines = [[f"{limit}\n{queue.decode()}" for queue in queues] for limit, queues in zip(limits, listed, strict=True)]
    have_lanes = iter(connection.pipeline(("EXISTS", keys.waiting_turns + line) for some in lines for line in some))
    for limit, some in zip(limits, lines, strict=True):
        sets = []
        for line in some:
            ids = lanes.in_turn(connection, keys.waiting_turns + line) if next(have_lanes) else ()
            sets.append(Place("waiting", keys.waiting + line, limit=limit))
            sets += (Place("waiting", f"{keys.waiting}{lane}:{line}", None, lane, limit) for lane in ids)
        yield sets


def waiting_sets(connection: Connection) -> Iterator[Place]:
    """One may come twice."""
    for page in scans.members(connection, connection.keys.limits, PAGE):
        for sets in waiting_sets_of(connection, page):
            yield from sets


def pending(connection: Connection) -> Iterator[Place]:
    """Everywhere that a job can be before it is fetched, in the direction that jobs flow."""
    yield of_set(connection.keys, "schedule")
    yield of_set(connection.keys, "retry")
    yield from waiting_sets(connection)
    yield from queues(connection)


def working_lists(connection: Connection, identities: Sequence[str] | None = None) -> Iterator[Place]:
    """Of these masters, or of all."""
    keys = connection.keys
    for identity in map(bytes.decode, connection.call("HKEYS", keys.registry)) if identities is None else identities:
        lists = connection.call("HGETALL", keys.lists + identity)
        for key, queue in zip(lists[::2], lists[1::2], strict=True):
            yield Place("working", key.decode(), queue.decode())


def sizes(connection: Connection, places: list[Place]) -> list[int]:
    steps = (places[first : first + PAGE] for first in range(0, len(places), PAGE))
    return [size for step in steps for size in connection.run(_SIZES, {"places": step})]


def ends_of_some(connection: Connection, lists: Sequence[bytes], most_bytes: int, *, newest: bool = False) -> list[End]:
    """In one short step, and so only of the first few lists. A job over `most_bytes` is abridged."""
    request = {"most_bytes": most_bytes, "newest": newest}
    return [End(*found) for found in connection.run(_ENDS, request, *lists[:PAGE])]


def ends(connection: Connection, lists: Sequence[bytes], *, newest: bool = False) -> list[End]:
    found: list[End] = []
    while len(found) < len(lists):
        found += ends_of_some(connection, lists[len(found) :], 65536, newest=newest)
    return found
