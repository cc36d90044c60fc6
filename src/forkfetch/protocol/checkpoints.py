"""What a running job has saved for its next run: a value, and what it has added to its batch."""

import time
from typing import NamedTuple

import msgspec

from forkfetch.protocol.enqueue import MAX_CHUNK
from forkfetch.protocol.moves import Additions
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_CHECKPOINT = Script("scripts/jobs", "checkpoint")


class Chunk(NamedTuple):
    """Entries for a member's list, which has so many `before` them. `adds` counts the chunks to come too."""

    adds: Additions
    before: int
    number: int
    entries: list[bytes]
    digests: list[bytes]


class Checkpoint(NamedTuple):
    """It is stored only while `text` is on `working_list`. With an empty `value` it only carries its `chunk`."""

    jid: str
    name: str
    text: bytes
    working_list: Place
    number: int
    value: bytes
    chunk: Chunk | None = None


def next_number() -> int:
    """For a checkpoint or a chunk. It is larger than any before it from the same working list."""
    return time.monotonic_ns() // 1000


def write(connection: Connection, point: Checkpoint) -> bool | Additions:
    """False if the job has been taken from that run. It is safe to repeat.

    If the chunk is not for the list that an earlier run began, nothing is stored, and this gives that list.
    """
    request = {"jid": point.jid, "name": point.name, "list": point.working_list, "number": point.number}
    parts = [point.text, point.value]
    if chunk := point.chunk:
        count = len(chunk.entries)
        request["chunk"] = {"adds": chunk.adds, "before": chunk.before, "number": chunk.number, "count": count}
        parts += chunk.entries + chunk.digests
    reply = connection.run(_CHECKPOINT, request, *parts)
    if isinstance(reply, bytes):
        return msgspec.json.decode(reply, type=Additions, strict=False)
    return bool(reply)


def read(connection: Connection, jid: str) -> bytes | None:
    value: bytes | None = connection.call("GET", connection.keys.checkpoint + jid)
    return value


def read_digests(connection: Connection, adds: Additions) -> list[bytes]:
    """One for each entry that is stored. Those of an inner batch's own members are empty."""
    key, step, digests = connection.keys.added + adds.token, 10 * MAX_CHUNK, []
    for before in range(0, adds.entries, step):
        digests += connection.call("LRANGE", key, -min(before + step, adds.entries), -before - 1)
    return digests
