"""What a running job has saved for its next run."""

from typing import NamedTuple

from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_CHECKPOINT = Script("scripts/jobs", "checkpoint")


class Checkpoint(NamedTuple):
    """It is stored only while `text` is on `working_list`. `number` is larger than any before it from there."""

    jid: str
    name: str
    text: bytes
    working_list: Place
    number: int
    value: bytes


def write(connection: Connection, point: Checkpoint) -> bool:
    """False if the job has been taken from that run. It is safe to repeat."""
    request = {"jid": point.jid, "name": point.name, "list": point.working_list, "number": point.number}
    return bool(connection.run(_CHECKPOINT, request, point.text, point.value))


def read(connection: Connection, jid: str) -> bytes | None:
    value: bytes | None = connection.call("GET", connection.keys.checkpoint + jid)
    return value
