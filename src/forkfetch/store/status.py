"""The status and result of a job that has a `result_ttl`."""

import time
from typing import Literal, NamedTuple

from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import Refused, Unavailable

Status = Literal["scheduled", "queued", "running", "retrying", "succeeded", "dead", "cancelled", "unknown"]


class Record(NamedTuple):
    status: Status
    name: str
    value: bytes


def read(connection: Connection, jid: str) -> Record:
    status, name, value = connection.call("HMGET", connection.keys.status + jid, "status", "name", "value")
    return Record("unknown", "", b"") if status is None else Record(status.decode(), name.decode(), value)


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
