"""A reference to one batch or chain."""

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from forkfetch.api import handle, running
from forkfetch.api.calls import Call
from forkfetch.api.values import Duration, own_name
from forkfetch.arguments.codecs import PLAIN
from forkfetch.errors import JobFailed, ResultTimeout
from forkfetch.producer import filling
from forkfetch.producer.client import Client
from forkfetch.protocol import batches
from forkfetch.protocol.batches import BatchStatus, Fill
from forkfetch.protocol.payloads import BatchRef, Payload, new_jid
from forkfetch.redis.errors import Unavailable

if TYPE_CHECKING:
    from forkfetch._fast import Run

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25


class Batch:
    """Comes from `app.batch`, `app.chain` or `app.find_batch`. If `duplicate`, this is the one that kept yours out."""

    __slots__ = ("_client", "duplicate", "id")

    def __init__(self, client: Client, batch_id: str) -> None:
        self._client = client
        self.id = batch_id
        self.duplicate = False

    def __repr__(self) -> str:
        return f"Batch(id={self.id!r}, duplicate={self.duplicate})"

    def __deepcopy__(self, _: object) -> "Batch":
        return self

    def _unknown(self) -> JobFailed:
        return JobFailed(
            f"Nothing is known of the batch {self.id!r}. It ended over a day ago, or its transaction has not "
            "committed, or it was cancelled before that."
        )

    def status(self) -> BatchStatus:
        running.acknowledge_finished()
        if (status := self._client.pool.read(batches.status, self.id)) is None:
            raise self._unknown()
        return status

    def results(self) -> Iterator[Any]:
        """Those that are there now, of the members that have `result_ttl`, in the order that the members were given."""
        running.acknowledge_finished()
        position: int | None = 0
        while position is not None:
            if (page := self._client.pool.read(batches.results, self.id, position)) is None:
                raise self._unknown()
            for name, values in page.found:
                job = self._client.registry.find(name)
                yield from map((job.arguments.result if job else PLAIN).decode, values)
            position = page.next

    def wait(self, timeout: Duration | None = None) -> BatchStatus:
        """Wait for every member to end, though not for the callback. Raises ResultTimeout if time runs out."""
        if self._members_run() is not None:
            raise RuntimeError(
                "A member cannot wait for its own batch, which ends after it. Use then= for what follows."
            )
        began, deadline = time.monotonic(), handle.deadline_after(timeout)
        with handle.waiting():
            status = handle.first_answer(self.status, self._client, deadline)
            while status.state == "running":
                if (left := deadline - time.monotonic()) <= 0:
                    raise ResultTimeout(f"The batch {self.id!r} still waits for {status.pending:,} of its members.")
                running.raise_if_interrupted()
                self._client.pause(min(max((time.monotonic() - began) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE, left))
                with contextlib.suppress(Unavailable):  # The batch outlasts a restart or a failover, and so does this.
                    status = self.status()
        return status

    def cancel(self) -> bool:
        """Stop every member, running ones too. False if the batch had ended."""
        was_uncommitted = self._client.uncommitted_batches.cancel(self.id) is not None
        return filling.cancel(self._client, self.id) or was_uncommitted

    def add(self, calls: Iterable[Call[Any]], /, *, then: Call[Any] | None = None) -> None:
        """In a member: have these join the batch when this run succeeds. With `then`, they are an inner batch."""
        if (run := self._members_run()) is None or run.job.batch is None:
            raise RuntimeError(
                f"Only a member of the batch {self.id!r} can add to it, while it runs, as "
                "current_job().batch.add(...). Start another batch with app.batch(...)."
            )
        first = filling.Added()
        run.additions = run.additions or first  # With no call in it, so that the job's threads cannot each set one.
        run.additions.add(self._client, run.job.batch, calls, then)

    def _members_run(self) -> "Run | None":
        """The current run, if its job is a member of this batch."""
        run = running.find_run()
        ref = run.job.batch if run is not None and not run.is_over else None
        return run if ref is not None and ref.name == self.id and not ref.is_callback else None


def batch_of(client: Client, job: Payload) -> Batch | None:
    return None if (ref := job.batch) is None else Batch(client, ref.name)


def start_batch(
    client: Client,
    calls: Iterable[Call[Any]],
    then: Call[Any] | None,
    on_failure: Call[Any] | None,
    name: str | None,
    on_commit: bool | str | None,
    *,
    is_chain: bool,
) -> Batch:
    token = new_jid()
    batch = Batch(client, token if name is None else own_name(name, "id"))
    ref, given = BatchRef.named(batch.id), {"then": then, "on_failure": on_failure}
    callbacks = [filling.callback_entry(client, call, what, ref) for what, call in given.items() if call is not None]
    names = [None if call is None else call._definition.name for call in given.values()]
    opening = Fill(token, 0, batch.id, None, is_chain, *names)

    def send(entries: Iterable[bytes]) -> None:
        batch.duplicate = not filling.start(client, opening, callbacks, entries)

    entries = filling.member_entries(client, calls, ref, are_numbered=not is_chain)
    if on_commit:  # They are made now, so that a mistake rolls the transaction back.
        client.uncommitted_batches.defer(batch.id, on_commit, functools.partial(send, list(entries)))
    else:
        send(entries)
    return batch
