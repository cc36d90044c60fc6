"""Where a job is by its record, in the same time in any backlog.

It takes plain commands, for one job at a time: a script that reads a large job holds Redis several times as long.
"""

from typing import Any, NamedTuple

import msgspec

from forkfetch.protocol import records
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.payloads import readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.search import Found
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_REACH = 500  # How far into a queue, from each end, a job is looked for.
_MOST_COMPARED = 4 * 1024 * 1024  # In bytes, so the reach is less for a large job.


class Whereabouts(NamedTuple):
    """A job that is not in its place has been fetched and not yet admitted, or was moved by another program."""

    is_there: bool
    found: Found
    moved_at: float


def _ask(connection: Connection, *commands: tuple[Any, ...]) -> list[Any]:
    """A key that has the wrong type holds nothing."""
    replies = connection.try_each_unless_away(commands)
    for reply in replies:
        if isinstance(reply, StoreError) and "WRONGTYPE" not in str(reply):
            raise reply
    return [None if isinstance(reply, StoreError) else reply for reply in replies]


def being_cancelled(connection: Connection, jids: list[str]) -> list[bool]:
    (lists,) = _ask(connection, ("HMGET", connection.keys.cancelling, *jids))
    return [bool(key) for key in lists or [None] * len(jids)]


def _place(record: records.Record) -> Place:
    fields = msgspec.json.decode(record.place)
    return Place(**fields | {"kind": "working"} if fields["kind"] == "suspects" else fields)


def _is_overtaken(connection: Connection, key: str, depth: int, moved_at: float) -> bool:
    """Queues are served in order. So a job has probably left if one that came after it is this near the front."""
    other = readable(connection.call("LINDEX", key, -depth) or b"")
    since = other.timestamp("enqueued_at") if other and other.name != HOOK_JOB else None  # A hook job jumps the queue.
    return since is not None and since > moved_at + 0.001


def _is_in_queue(connection: Connection, key: str, text: bytes, moved_at: float, checks_front: bool) -> bool:
    depth, length = max(min(_REACH, _MOST_COMPARED // len(text)), 1), _ask(connection, ("LLEN", key))[0] or 0
    if length > 2 * depth and not (checks_front and _is_overtaken(connection, key, depth, moved_at)):
        return True
    return any(_ask(connection, ("LPOS", key, text, "RANK", end, "MAXLEN", depth)) != [None] for end in (-1, 1))


def locate(connection: Connection, jid: str, *, checks_front: bool) -> Whereabouts | None:
    """None if the job has no record.

    A job is taken to be deep in its long queue unless, with `checks_front`, later jobs have reached the front.
    """
    stored, text = _ask(connection, ("HGET", connection.keys.records, jid), ("HGET", connection.keys.payloads, jid))
    if not (text and (record := records.parse(stored))):
        return None
    found = Found(place := _place(record), text, None)
    if place.kind == "queue":
        is_there = _is_in_queue(connection, place.key, text, record.moved_at, checks_front)
        return Whereabouts(is_there, found, record.moved_at)
    (seen,) = _ask(connection, ("LPOS" if place.is_list else "ZSCORE", place.key, found.entry))
    score = None if seen is None or place.is_list else float(seen)
    return Whereabouts(seen is not None, found._replace(score=score), record.moved_at)
