"""What an operator reads of batches, a page at a time: their ids, their counts and their pending members."""

from collections.abc import Sequence

import msgspec

from forkfetch.protocol import browsing
from forkfetch.protocol.batches import DUPLICATE, BatchState, read_entry
from forkfetch.protocol.browsing import STEP, Bookmark, Reader
from forkfetch.protocol.enqueue import CHUNK_BYTES, EnqueueOptions
from forkfetch.protocol.places import PAGE
from forkfetch.protocol.scans import members
from forkfetch.redis import Connection


class StoredBatch(msgspec.Struct, frozen=True):
    """The small fields of a batch's hash."""

    state: BatchState
    token: str
    created_at: float
    total: int
    pending: int
    succeeded: int
    failed: int
    skipped: int
    ended_at: float | None = None
    outer: str | None = None
    is_chain: bool = False
    cancelled: bool = False
    then_name: str | None = None
    on_failure_name: str | None = None


def ids(connection: Connection, ended: bool, after: Bookmark | None) -> tuple[list[str], Bookmark | None]:
    keys = connection.keys
    reader = Reader(keys.ended_batches, "latest") if ended else Reader(keys.open_batches, "earliest")
    return browsing.names(connection, reader, after)


def stored(connection: Connection, batch_ids: Sequence[str]) -> list[StoredBatch | None]:
    fields = StoredBatch.__struct_fields__
    replies = connection.pipeline(("HMGET", connection.keys.batch + each, *fields) for each in batch_ids)
    texts = ({name: value.decode() for name, value in zip(fields, reply, strict=True) if value} for reply in replies)
    return [msgspec.convert(each, StoredBatch, strict=False) if "state" in each else None for each in texts]


def released(connection: Connection, batch_id: str, after: Bookmark | None) -> tuple[list[str], Bookmark | None]:
    """The pending members that are released, in order: jids, and names that start with INNER_BATCH or DUPLICATE."""
    return browsing.names(connection, Reader(connection.keys.members + batch_id, "earliest"), after)


def is_pending(connection: Connection, batch_id: str, jid: str) -> bool:
    return connection.call("ZSCORE", connection.keys.members + batch_id, jid) is not None


def awaited_jid(connection: Connection, name: str) -> str | None:
    """Of the job that a member which is a duplicate waits for. None if that has ended."""
    token = name.removeprefix(DUPLICATE).partition(" ")[0]
    jid, ending = connection.call("HMGET", connection.keys.duplicates + token, "jid", "ending")
    return jid.decode() if jid and not ending else None


def lists(connection: Connection, batch_id: str, batch: StoredBatch) -> dict[str, str]:
    """By token, the lists that may hold members not yet enqueued, each with the batch of its entries that name none.

    An inner batch's are on a list of additions to its outer one, which is "" if that had ended.
    """
    work = (
        each.decode().partition(" ") for page in members(connection, connection.keys.batch_work, PAGE) for each in page
    )
    added = {token: owner for token, _, owner in work if token != "cancel" and owner in (batch_id, batch.outer or "")}
    return {batch.token: batch_id} | added


def unreleased(connection: Connection, token: str, below: int | None) -> tuple[list[EnqueueOptions], int | None]:
    """Some of a list's entries, the next to be enqueued first, and where to go on if there are more.

    They leave from the right, so an index stays good. Each may be large, and is read by itself.
    """
    key, found, size = connection.keys.unreleased + token, list[EnqueueOptions](), 0
    length = connection.call("LLEN", key)
    index = length if below is None else min(below, length)
    while index > 0 and len(found) < STEP and size < CHUNK_BYTES:
        if (entry := connection.call("LINDEX", key, index - 1)) is None:  # It has just been enqueued.
            break
        job = read_entry(entry).options
        found.append(job)
        index, size = index - 1 - (job.inner.total if job.inner else 0), size + len(entry)  # Past an inner batch's own.
    return found, index if index > 0 else None
