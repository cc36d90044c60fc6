"""Batches, and what each is waiting for."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from forkfetch.admin import listing
from forkfetch.admin.job_info import STATE_IN, JobInfo, State
from forkfetch.admin.paging import paged
from forkfetch.admin.queries import batch_listing, whereabouts
from forkfetch.admin.queries.batch_listing import StoredBatch
from forkfetch.protocol import batches
from forkfetch.protocol.batches import DUPLICATE, INNER_BATCH, BatchState
from forkfetch.protocol.browsing import Bookmark
from forkfetch.protocol.enqueue import EnqueueOptions
from forkfetch.redis import Connection
from forkfetch.redis.pool import Pool


class BatchInfo(msgspec.Struct, frozen=True):
    """`then` and `on_failure` are jobs' names. A batch that is `cancelling` runs until its last member has stopped."""

    id: str
    state: BatchState
    cancelling: bool
    kind: Literal["batch", "chain"]
    outer: str | None
    total: int
    pending: int
    succeeded: int
    failed: int
    skipped: int
    created_at: float
    ended_at: float | None
    then: str | None
    on_failure: str | None


class MemberInfo(msgspec.Struct, frozen=True):
    """`id` is a jid, or an inner batch's id. `at` is when it is due, or began to wait in its queue or on a limit.

    A member that is a `duplicate` shows the job that it waits for.
    """

    id: str
    state: State | Literal["cancelling", "batch", "not_enqueued", "missing"]
    name: str | None = None
    queue: str | None = None
    at: float | None = None
    duplicate: bool = False


def _info(batch_id: str, stored: StoredBatch) -> BatchInfo:
    return BatchInfo(
        batch_id, stored.state, stored.cancelled and stored.state == "running", "chain" if stored.is_chain else "batch",
        stored.outer, stored.total, stored.pending, stored.succeeded, stored.failed, stored.skipped,
        stored.created_at, stored.ended_at, stored.then_name, stored.on_failure_name,
    )  # fmt: skip


def find(connection: Connection, batch_id: str) -> BatchInfo | None:
    (stored,) = batch_listing.stored(connection, [batch_id])
    return None if stored is None else _info(batch_id, stored)


def delete(connection: Connection, batch_id: str) -> bool:
    return batches.delete(connection, batch_id)


def step(connection: Connection, ended: bool, after: Bookmark | None) -> tuple[list[BatchInfo], Bookmark | None]:
    ids, cursor = batch_listing.ids(connection, ended, after)
    read = zip(ids, batch_listing.stored(connection, ids), strict=True)
    return [_info(each, stored) for each, stored in read if stored and ended == (stored.state != "running")], cursor


def _member(connection: Connection, jid: str) -> MemberInfo:
    if jid.startswith(INNER_BATCH):
        return MemberInfo(jid.removeprefix(INNER_BATCH), "batch")
    if (seen := whereabouts.locate(connection, jid, checks_front=False)) is None:
        return MemberInfo(jid, "missing")
    job = JobInfo(STATE_IN[seen.found.place.kind], seen.found)
    if not seen.is_there:
        return MemberInfo(jid, "missing", job.name, job.queue)
    if job.state == "running":
        (is_cancelling,) = whereabouts.being_cancelled(connection, [jid])
        return MemberInfo(jid, "cancelling" if is_cancelling else "running", job.name, job.queue)
    return MemberInfo(jid, job.state, job.name, job.queue, seen.found.score or seen.moved_at)


def _second_look(connection: Connection, batch_id: str, name: str, jid: str) -> MemberInfo | None:
    """Most that seem to be missing have just moved, or ended, or been fetched and not yet admitted."""
    if not batch_listing.is_pending(connection, batch_id, name):
        return None
    if job := listing.held(connection, jid):
        return MemberInfo(jid, "running", job.name, job.queue)
    member = _member(connection, jid)
    return member if batch_listing.is_pending(connection, batch_id, name) else None


def _unreleased(job: EnqueueOptions) -> MemberInfo:
    if job.inner:
        return MemberInfo(job.inner.id, "not_enqueued")
    return MemberInfo(job.jid, "not_enqueued", job.name, job.queue)


def _pending(connection: Connection, batch_id: str, name: str) -> MemberInfo | None:
    """`name` is as the batch's set of members has it."""
    is_duplicate = name.startswith(DUPLICATE)
    if (jid := batch_listing.awaited_jid(connection, name) if is_duplicate else name) is None:
        return None
    member: MemberInfo | None = _member(connection, jid)
    if member and member.state == "missing":
        member = _second_look(connection, batch_id, name, jid)
    return member and msgspec.structs.replace(member, duplicate=is_duplicate)


def released(connection: Connection, batch_id: str, after: Bookmark | None) -> tuple[list[MemberInfo], Bookmark | None]:
    """Some of the pending members that have been enqueued."""
    jids, cursor = batch_listing.released(connection, batch_id, after)
    return list(filter(None, (_pending(connection, batch_id, jid) for jid in jids))), cursor


def pending_members(pool: Pool, batch_id: str) -> Iterator[MemberInfo]:
    """Each may be large, and is read only when it is asked for."""
    if (batch := pool.read(find, batch_id)) and batch.state == "running":
        jids = paged(pool, batch_listing.released, batch_id)
        yield from filter(None, (pool.read(_pending, batch_id, jid) for jid in jids))
        yield from unreleased(pool, batch_id)


def unreleased(pool: Pool, batch_id: str) -> Iterator[MemberInfo]:
    (stored,) = pool.read(batch_listing.stored, [batch_id])
    if stored is None or stored.state != "running":
        return
    for token, owner in pool.read(batch_listing.lists, batch_id, stored).items():
        for job in paged(pool, batch_listing.unreleased, token):
            if (job.batch or owner) == batch_id:
                yield _unreleased(job)
            elif owner != batch_id:  # What is left of an inner batch is all at the front.
                break
