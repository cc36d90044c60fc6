"""Notes kept with a job's status, in the order they were added."""

from typing import Any

from forkfetch.store.connection import Connection
from forkfetch.store.scripts import Script

_NOTE = Script("jobs/note")

_WAIT_FOR_JOB = 600  # A note may come just before its job, whose enqueue may then fail.


def _in_order(reply: list[Any]) -> list[bytes]:
    record = dict(zip(reply[::2], reply[1::2], strict=True))
    return [record[b"note %d" % number] for number in range(1, int(record.get(b"notes", 0)) + 1)]


def add(connection: Connection, jid: str, note: bytes) -> list[bytes]:
    """Returns all the job's notes."""
    return _in_order(connection.run(_NOTE, {"jid": jid, "ttl": _WAIT_FOR_JOB}, note))


def read(connection: Connection, jid: str) -> list[bytes]:
    return _in_order(connection.call("HGETALL", connection.keys.status + jid))
