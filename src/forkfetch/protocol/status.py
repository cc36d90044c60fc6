"""The status and result of a job that has a `result_ttl`."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, StoreError, Unavailable

_AWAIT = Script("jobs/await")

Status = Literal["scheduled", "queued", "running", "retrying", "succeeded", "dead", "cancelled", "expired", "unknown"]


class Record(NamedTuple):
    status: Status
    name: str
    value: bytes
    is_member: bool = False  # Then `wait_for_end` does not see its end.


PENDING = frozenset(("scheduled", "queued", "running", "retrying"))
_FIELDS = b"status", b"name", b"value", b"position"


def _record(reply: list[Any]) -> Record:
    status, name, value, position = reply
    if status is None:
        return Record("unknown", "", b"")
    return Record(status.decode(), name.decode(), value, position is not None)


def read(connection: Connection, jid: str) -> Record:
    return _record(connection.call("HMGET", connection.keys.status + jid, *_FIELDS))


def read_each(connection: Connection, jids: Sequence[str]) -> list[Record | StoreError]:
    """In one round trip. A read that Redis refuses has its error for a record."""
    replies = connection.try_each_unless_away((b"HMGET", connection.keys.status + jid, *_FIELDS) for jid in jids)
    return [reply if isinstance(reply, StoreError) else _record(reply) for reply in replies]


def wait_for_end(connection: Connection, jid: str, seconds: float) -> None:
    """Return when the job ends, or after `seconds`. The token stays in place for other waiters."""
    key = connection.keys.ended + jid
    try:
        if connection.run(_AWAIT, {"jid": jid}):
            block = "BLMOVE", key, key, "LEFT", "LEFT", f"{max(seconds, 0.01):.3f}"
            connection.call(*block, timeout=seconds + connection.timeout)
    except Unavailable:
        raise
    except Refused:  # A full Redis refuses BLMOVE.
        time.sleep(min(seconds, 1))
