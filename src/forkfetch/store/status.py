"""The status and result of a job that has a `result_ttl`."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from forkfetch.encoding.payloads import encode
from forkfetch.store import notes
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import Refused, StoreError, Unavailable

Status = Literal["scheduled", "queued", "running", "retrying", "succeeded", "dead", "cancelled", "unknown"]


class Record(NamedTuple):
    status: Status
    name: str
    value: bytes


PENDING = frozenset(("scheduled", "queued", "running", "retrying"))
_FIELDS = b"status", b"name", b"value"


def _record(reply: list[Any]) -> Record:
    status, name, value = reply
    return Record("unknown", "", b"") if status is None else Record(status.decode(), name.decode(), value)


def read(connection: Connection, jid: str) -> Record:
    return _record(connection.call("HMGET", connection.keys.status + jid, *_FIELDS))


def _try_each(connection: Connection, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
    replies = connection.try_each(commands)
    if away := next((reply for reply in replies if isinstance(reply, Unavailable)), None):
        connection.failed(away)
        raise away
    return replies


def read_each(connection: Connection, jids: Sequence[str]) -> list[Record | StoreError]:
    """In one round trip. A read that Redis refuses has its error for a record."""
    replies = _try_each(connection, ((b"HMGET", connection.keys.status + jid, *_FIELDS) for jid in jids))
    return [reply if isinstance(reply, StoreError) else _record(reply) for reply in replies]


def read_notes_of_each(connection: Connection, jids: Sequence[str]) -> list[list[bytes] | StoreError]:
    replies = _try_each(connection, ((b"HGETALL", connection.keys.status + jid) for jid in jids))
    return [reply if isinstance(reply, StoreError) else notes._in_order(reply) for reply in replies]


def add_note_to_each(connection: Connection, jobs: Sequence[tuple[str, bytes]]) -> list[list[bytes] | StoreError]:
    """`notes.add` for each jid and note, in one round trip. A failover part way through may add a note twice."""
    if len(jobs) == 1:  # It may be large, and is then given more time.
        return [notes.add(connection, *jobs[0])]
    script = notes._NOTE.rendered_for(connection.keys)
    commands = (
        (*(script.by_hash if at else script.by_source), encode({"jid": jid, "ttl": notes._WAIT_FOR_JOB}), note)
        for at, (jid, note) in enumerate(jobs)
    )
    replies = _try_each(connection, commands)
    return [reply if isinstance(reply, StoreError) else notes._in_order(reply) for reply in replies]


def wait_for_end(connection: Connection, jid: str, seconds: float) -> None:
    """Return when the job ends, or after `seconds`. The token stays in place for other waiters."""
    key = connection.keys.ended + jid
    try:
        connection.call(
            "BLMOVE", key, key, "LEFT", "LEFT", f"{max(seconds, 0.01):.3f}", timeout=seconds + connection.timeout
        )
    except Unavailable:
        raise
    except Refused:  # A full Redis refuses BLMOVE.
        time.sleep(min(seconds, 1))
