"""Batches: storing their members, opening, releasing and cancelling them, and reading them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol import problems
from forkfetch.protocol.enqueue import CHUNK_BYTES, MAX_CHUNK, EnqueueOptions, PreparedJob, text_if_rejected
from forkfetch.protocol.payloads import encode
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_FILL = Script("scripts/batches", "fill")
_ADVANCE = Script("scripts/batches", "advance")
_DELETE = Script("scripts/batches", "delete")
_RESULTS = Script("scripts/batches", "results")

_SEPARATOR = b"\x1f"  # No JSON or jid has it.
INNER_BATCH = "\n"  # Before its id, this stands for an inner batch among the members.
DUPLICATE = "\t"  # Before a token, a space and a number, this stands for a member that waits for another job.

BatchState = Literal["running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)  # Which a web framework can return as it is.
class BatchStatus:
    """`total` is the sum of the other four counts. An inner batch counts as one member."""

    state: BatchState
    total: int
    pending: int
    succeeded: int
    failed: int
    skipped: int


class Fill(msgspec.Struct, omit_defaults=True):
    """`before` entries are on the list already. With `total` these are the last, and the batch `id` opens."""

    token: str
    before: int
    id: str
    total: int | None = None
    is_chain: bool = False
    then_name: str | None = None
    on_failure_name: str | None = None


class Filled(NamedTuple):
    """`work` is what is left for `advance`."""

    answer: Literal["done", "taken", "lapsed"]
    work: list[str]


class Entry(NamedTuple):
    options: EnqueueOptions
    position: int | None
    payload: bytes


class Results(NamedTuple):
    """Each is a job's name and the JSON of results that came from it in a row. `next` is the position to go on from."""

    found: list[tuple[str, list[bytes]]]
    next: int | None
    token: str


class NoResults(NamedTuple):
    """With "unkept", `name` is that of a job which returned a value and has no result_ttl."""

    reason: Literal["unknown", "gone", "unkept"]
    name: str = ""


def entry(job: PreparedJob, position: int | None = None) -> bytes:
    """As lua/features/batches.lua describes. A member has a `position` unless it is a step or added."""
    assert job.options is not None
    shared = encode(msgspec.structs.replace(job.options, jid=""))
    numbered = b"" if position is None else b"%d" % position
    return _SEPARATOR.join((shared, job.jid.encode(), numbered, job.text, text_if_rejected(job)))


def read_entry(text: bytes) -> Entry:
    shared, jid, position, payload, _ = text.split(_SEPARATOR)
    options = msgspec.json.decode(shared, type=EnqueueOptions)
    options.jid = jid.decode()
    return Entry(options, int(position) if position else None, payload)


def chunks(entries: Iterable[bytes]) -> Iterator[tuple[list[bytes], bool]]:
    """Each with whether it is the last, which may be empty."""
    chunk: list[bytes] = []
    size = 0
    for each in entries:
        if len(chunk) == MAX_CHUNK or size > CHUNK_BYTES:
            yield chunk, False
            chunk, size = [], 0
        chunk.append(each)
        size += len(each)
    yield chunk, True


def fill(connection: Connection, request: Fill, entries: Sequence[bytes]) -> Filled:
    """The callbacks' entries come first. It is safe to repeat."""
    answer, work = problems.run(connection, _FILL, request, *entries)
    return Filled(answer.decode(), [each.decode() for each in work])


def abandon(connection: Connection, token: str) -> None:
    """Free the room of a fill that will never be a batch."""
    key = connection.keys.unreleased + token
    while connection.call("LLEN", key):
        connection.call("LTRIM", key, 10 * MAX_CHUNK, -1)


def _advance(connection: Connection, **request: str) -> tuple[bool, list[str]]:
    acted, work = problems.run(connection, _ADVANCE, request)
    return bool(acted), [each.decode() for each in work]


def advance(connection: Connection, work: str) -> list[str]:
    """Take one step, and return the work that it leaves. What a caller drops, a housekeeper soon takes over."""
    return _advance(connection, work=work)[1]


def advance_due(connection: Connection) -> None:
    _advance(connection)


def begin_cancelling(connection: Connection, batch_id: str) -> tuple[bool, list[str]]:
    """Whether it was running, and the work that is left."""
    return _advance(connection, cancel=batch_id)


def status(connection: Connection, batch_id: str) -> BatchStatus | None:
    state, *counts = connection.call("HMGET", connection.keys.batch + batch_id, *BatchStatus.__annotations__)
    return None if state is None else BatchStatus(state.decode(), *map(int, counts))


def delete(connection: Connection, batch_id: str) -> bool:
    """False if there is no such batch, or it has not ended."""
    reply = connection.run(_DELETE, {"id": batch_id, "first": 0})
    while isinstance(reply, list):
        reply = connection.run(_DELETE, {"id": batch_id, "token": reply[0].decode(), "first": reply[1]})
    return bool(reply == b"deleted")


def results(connection: Connection, batch_id: str, last_page: Results | None) -> Results | NoResults:
    where = {"first": last_page.next, "token": last_page.token} if last_page else {"first": 0}
    answer, *rest = connection.run(_RESULTS, {"id": batch_id, **where})
    if answer != b"found":
        return NoResults(answer.decode(), *(each.decode() for each in rest))
    token, position, found = rest
    rows = groupby((result.partition(b"\n") for result in found), itemgetter(0))
    named = [(msgspec.json.decode(name), [each[2] for each in row]) for name, row in rows]
    return Results(named, position, token.decode())
