"""Finding the lanes that hold jobs, and reading how full a queue's are (lua/features/lanes.lua)."""

from collections.abc import Iterator
from itertools import chain

from forkfetch.protocol import scans
from forkfetch.protocol.keys import PLAIN_LANE, WAITING_FIELD
from forkfetch.redis import Connection

_PAGE = 1000
_MOST_SAMPLED, _MOST_LARGE = 500, 100


def in_turn(connection: Connection, turns: str) -> Iterator[str]:
    """Each lane once, the next to be served first. Those that change places meanwhile come last."""
    seen, first = {PLAIN_LANE.encode()}, 0

    def unseen(lanes: list[bytes]) -> list[str]:
        fresh = [lane for lane in lanes if lane not in seen]
        seen.update(fresh)
        return [lane.decode() for lane in fresh]

    while len(page := connection.call("ZRANGE", turns, first, first + _PAGE - 1)) == _PAGE:
        yield from unseen(page)
        first += _PAGE
    yield from unseen(page)
    for page in scans.members(connection, turns, _PAGE) if first else ():
        yield from unseen(page)


def counts(connection: Connection) -> dict[bytes, int]:
    """How many jobs are in the lanes of each queue that has any."""
    reply = connection.call("HGETALL", connection.keys.lane_counts)
    return {queue: max(int(count), 0) for queue, count in zip(reply[::2], reply[1::2], strict=True)}


def _some(connection: Connection, scan: str, key: bytes) -> set[str]:
    found = set[str]()
    for page in scans.members(connection, key, _MOST_SAMPLED, scan):
        found.update(lane.decode() for lane in page)
        if len(found) > _MOST_SAMPLED:
            break
    return found


def sample(connection: Connection, queue: bytes) -> tuple[list[str], dict[str, int]]:
    """A queue's lanes that hold jobs, and how many jobs of each lane wait on limits.

    Of very many it gives some, with the largest and the next and the last to be served.
    """
    keys = connection.keys
    turns, waiters = keys.turns.encode() + queue, keys.lane_waiters.encode() + queue
    ranges = (keys.large_lanes.encode() + queue, -_MOST_LARGE, -1), (turns, 0, 0), (turns, -1, -1)
    fields = {field.decode() for field in chain(*connection.pipeline(("ZRANGE", *each) for each in ranges))}
    notable = {field.removeprefix(WAITING_FIELD) for field in fields}
    queued, waiting = (notable | _some(connection, *scan) for scan in (("ZSCAN", turns), ("HSCAN", waiters)))
    counts = zip(waiting, connection.call("HMGET", waiters, *waiting), strict=True) if waiting else ()
    return list(queued - {PLAIN_LANE}), {lane: int(count) for lane, count in counts if count}
