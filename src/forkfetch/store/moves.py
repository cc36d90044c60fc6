"""Every change of a job's place after it is enqueued, other than a fetch and a plain acknowledgement."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from forkfetch.encoding.payloads import Lock, Payload, encode, readable
from forkfetch.store import keys
from forkfetch.store.connection import Connection
from forkfetch.store.limits import Limit
from forkfetch.store.scripts import Script
from forkfetch.store.status import Status

_MOVE = Script("jobs/move")

Destination = Literal["front", "back", "schedule", "retry", "dead", "waiting", "nowhere"]

_STATUS_AT: dict[Destination, Status] = {
    "front": "queued",
    "back": "queued",
    "waiting": "queued",
    "schedule": "scheduled",
    "retry": "retrying",
    "dead": "dead",
    "nowhere": "cancelled",
}


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["queue", "working", "set", "waiting"]
    key: str
    queue: str | None = None


SCHEDULE = Place("set", keys.SCHEDULE)
RETRY = Place("set", keys.RETRY)
DEAD = Place("set", keys.DEAD)


def queue_place(queue: str) -> Place:
    return Place("queue", keys.QUEUE + queue, queue)


class Guard(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either the master `silent` has no heartbeat, or `list` is just as it was read after that fetch."""

    silent: str | None = None
    identity: str | None = None
    session: str | None = None
    fetch_number: str | None = None
    list: str | None = None
    length: int | None = None


class _Instructions(msgspec.Struct, omit_defaults=True):
    source: Place
    to: Destination
    queue: str | None = None
    delay: float = 0
    jid: str | None = None
    name: str | None = None
    status: Status | None = None
    unlock: Lock | None = None
    relock: Lock | None = None
    frees_permits: bool = False
    limit: Limit | None = None
    since: float | None = None


Move = tuple[bytes, bytes, bytes, bytes]


def untouched(source: Place, text: bytes, to: Destination) -> Move:
    """Move bytes as they are: a job that never started, or something unreadable."""
    return encode(_Instructions(source, to, source.queue)), text, b"", b""


def acknowledgement(source: Place, text: bytes) -> Move:
    """What the next fetch would have done for a plain success. The list's permits are another job's."""
    how = _Instructions(source, "nowhere")
    if (job := readable(text)) and (lock := job.lock) and lock.ends_with_job:
        how.unlock, how.jid = lock, job.jid
    return encode(how), text, b"", b""


def move(
    source: Place,
    job: Payload,
    to: Destination,
    *,
    text: bytes = b"",
    delay: float = 0,
    status: Status | None = None,
    value: bytes | str = b"",
    limit: Limit | None = None,
    since: float | None = None,
) -> Move:
    """Move a job, as `text` if that is given, and do to its lock, permits and status what the move implies.

    `value` is an ended job's result, or why it has none. `limit` and `since` say where it is to wait.
    """
    how = _Instructions(source, to, source.queue or job.queue, delay, job.jid, status=status or _STATUS_AT[to])
    how.frees_permits, how.limit, how.since = source.kind == "working", limit, since
    lock = job.lock
    if lock is not None and lock.ends_with_job:
        if to in ("dead", "nowhere"):
            how.unlock = lock
        elif source == DEAD or (lock.ends_at_start and source.kind == "working"):
            how.relock, how.name = lock, job.name
    return encode(how), job.text, text, value.encode() if isinstance(value, str) else value


def apply(connection: Connection, moves: Sequence[Move], guard: Guard | None = None) -> list[bool]:
    """Make these moves in one step. Says of each whether its job was there to be moved."""
    if not moves:
        return []
    parts = [part for one in moves for part in one]
    return [bool(moved) for moved in connection.run(_MOVE, encode(guard or {}), *parts)]
