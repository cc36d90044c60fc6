"""Turning bound calls into a batch's entries, and taking Redis through the steps that a batch needs."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from forkfetch.api.calls import Call, checked
from forkfetch.errors import EnqueueError
from forkfetch.producer.client import Client, enqueue_error
from forkfetch.protocol import batches, room
from forkfetch.protocol.batches import Fill
from forkfetch.protocol.enqueue import InnerBatch, PreparedJob
from forkfetch.protocol.payloads import BatchRef
from forkfetch.redis.errors import Refused, StoreError


def _prepared(client: Client, call: object, what: str, ref: BatchRef) -> PreparedJob:
    call = checked(call, client, what)
    if call._options.on_commit:
        raise ValueError(f"{what} has on_commit, which a batch takes as a whole. Give it to app.batch or app.chain.")
    return call._prepare(ref)


def callback_entry(client: Client, call: object, what: str, ref: BatchRef, inner: InnerBatch | None = None) -> bytes:
    job = _prepared(client, call, what, msgspec.structs.replace(ref, is_callback=True))
    assert job.options is not None
    job.options.inner = inner
    return batches.entry(job)


def iterable_of_calls(calls: Iterable[Call[Any]]) -> Iterable[Call[Any]]:
    if not isinstance(calls, Iterable):
        raise TypeError(f"A batch takes a list or other iterable of bound calls, not a {type(calls).__name__}.")
    return calls


def member_entries(
    client: Client, calls: Iterable[Call[Any]], ref: BatchRef, *, are_numbered: bool = True, inner: str | None = None
) -> Iterator[bytes]:
    for position, call in enumerate(iterable_of_calls(calls)):
        job = _prepared(client, call, "A member", ref)
        assert job.options is not None
        job.options.batch = inner
        yield batches.entry(job, position if are_numbered else None)


def _finish(client: Client, work: list[str]) -> None:
    while work:
        work += client.pool.use(batches.advance, work.pop())


def start(client: Client, opening: Fill, callbacks: list[bytes], entries: Iterable[bytes]) -> bool:
    """False if a batch has that id. `opening` is the last fill, but for its counts."""
    before, is_in_doubt = 0, False
    try:
        for chunk, is_last in batches.chunks(entries):
            request, parts = Fill(opening.token, before, opening.id), chunk
            if is_last:
                request = msgspec.structs.replace(opening, before=before, total=before + len(chunk))
                parts, is_in_doubt = callbacks + chunk, True
            try:
                answer, work = client.write(batches.fill, request, parts)
            except StoreError as error:
                is_known = is_last or isinstance(error, Refused)
                raise enqueue_error(error) if is_known else EnqueueError(f"Nothing was enqueued. {error}") from None
            if answer == "lapsed":
                raise EnqueueError(
                    "Nothing was enqueued: Redis no longer has the first members. Did they take an hour?"
                )
            if answer == "taken":
                return False
            before += len(chunk)
            if room.worker:
                room.worker.note_enqueued(chunk)
    except BaseException:
        if before and not is_in_doubt:
            with contextlib.suppress(StoreError):  # They lapse by themselves.
                client.pool.use(batches.abandon, opening.token)
        raise
    with contextlib.suppress(StoreError):  # The batch is in, and a housekeeper releases the rest.
        _finish(client, work)
    return True


def cancel(client: Client, batch_id: str) -> bool:
    was_running, work = client.pool.use(batches.begin_cancelling, batch_id)
    _finish(client, work)
    return was_running
