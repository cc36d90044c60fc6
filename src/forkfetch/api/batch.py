"""A reference to one batch or chain."""

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from forkfetch.api import handle, running
from forkfetch.api.calls import Call
from forkfetch.api.values import Duration, own_name
from forkfetch.api.waits import Wait
from forkfetch.arguments.codecs import PLAIN
from forkfetch.errors import ConfigError, ForkfetchError, JobFailed, ResultTimeout
from forkfetch.producer import filling
from forkfetch.producer.additions import Added
from forkfetch.producer.client import Client
from forkfetch.protocol import batches
from forkfetch.protocol.batches import BatchStatus, Fill, NoResults, Results
from forkfetch.protocol.payloads import BatchRef, Payload, new_jid
from forkfetch.redis.errors import Unavailable

if TYPE_CHECKING:
    from forkfetch._fast import Run

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25
_SECONDS_BETWEEN_CHECKS = 1.0


class Batch:
    """Comes from `app.batch`, `app.chain` or `app.find_batch`. If `duplicate`, this is the one that kept yours out."""

    __slots__ = ("_client", "_held_up_by", "duplicate", "id")

    def __init__(self, client: Client, batch_id: str) -> None:
        self._client = client
        self._held_up_by: Run | None = None
        self.id = batch_id
        self.duplicate = False

    def __repr__(self) -> str:
        return f"Batch(id={self.id!r}, duplicate={self.duplicate})"

    def __deepcopy__(self, _: object) -> "Batch":
        return self

    def _unknown(self) -> JobFailed:
        return JobFailed(
            f"Nothing is known of the batch {self.id!r}. It ended over a day ago, or was deleted, or its transaction "
            "has not committed, or it was cancelled before that."
        )

    def status(self) -> BatchStatus:
        running.acknowledge_finished()
        if (status := self._client.pool.read(batches.status, self.id)) is None:
            raise self._unknown()
        return status

    def _no_results(self, answer: NoResults) -> ForkfetchError:
        if answer.reason == "unkept":
            return ConfigError(
                f"The results of the batch {self.id!r} are not whole: {answer.name} returned a value and keeps no "
                "result. Add result_ttl=SECONDS to its @app.job, or have it return None."
            )
        if answer.reason == "gone":
            return JobFailed(
                f"The results of the batch {self.id!r} have lapsed or been deleted. They last for the shortest "
                "result_ttl of its members after its callback has ended, so read them sooner or raise that."
            )
        return self._unknown()

    def results(self, *, so_far: bool = False) -> Iterator[Any]:
        """Those of the members that have succeeded, in the order that the members were given.

        It leaves none out. It raises ConfigError if one was not kept, and JobFailed if one is gone. While the batch
        is running it raises RuntimeError, unless the caller is a member or asks for the results `so_far`.
        """
        if (status := self.status()).state == "running" and not so_far and self._members_run() is None:
            raise RuntimeError(
                f"The results of the batch {self.id!r} are not whole, as it still waits for {status.pending:,} of its "
                "members. Call wait() first, read them in then=, or ask for results(so_far=True)."
            )
        page: Results | None = None
        while page is None or page.next is not None:
            if isinstance(answer := self._client.pool.read(batches.results, self.id, page), NoResults):
                raise self._no_results(answer)
            page = answer
            for name, values in page.found:
                job = self._client.registry.find(name)
                yield from map((job.arguments.result if job else PLAIN).decode, values)

    def wait(self, timeout: Duration | None = None) -> BatchStatus:
        """Wait for every member to end, though not for the callback. Raises ResultTimeout if time runs out."""
        if self._members_run() is not None:
            raise RuntimeError(
                "A member cannot wait for its own batch, which ends after it. Use then= for what follows."
            )
        began, deadline = time.monotonic(), handle.deadline_after(timeout)
        next_check = began
        with handle.waiting(), contextlib.closing(Wait(self._client, f"batch:{self.id}")) as wait:
            status = handle.first_answer(self.status, self._client, deadline)
            while status.state == "running":
                if (left := deadline - time.monotonic()) <= 0:
                    raise ResultTimeout(f"The batch {self.id!r} still waits for {status.pending:,} of its members.")
                running.raise_if_interrupted()
                if time.monotonic() >= next_check:  # A member that is enqueued later can close a circle too.
                    self._refuse_circle(wait)
                    next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
                self._client.pause(min(max((time.monotonic() - began) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE, left))
                with contextlib.suppress(Unavailable):  # The batch outlasts a restart or a failover, and so does this.
                    status = self.status()
        return status

    def _refuse_circle(self, wait: Wait) -> None:
        with contextlib.suppress(Unavailable):
            if (self._held_up_by is not None and self._held_up_by is running.find_run()) or wait.note():
                raise RuntimeError(
                    f"This job cannot wait for the batch {self.id!r}, which is waiting for this job: a member has "
                    "the unique key or the jid of this job, or of a job that waits for this one. Give that member "
                    "another key, or use then= for what follows."
                )

    def cancel(self) -> bool:
        """Stop every member, running ones too. False if the batch had ended."""
        was_uncommitted = self._client.uncommitted_batches.cancel(self.id) is not None
        return filling.cancel(self._client, self.id) or was_uncommitted

    def add(self, calls: Iterable[Call[Any]], /, *, then: Call[Any] | None = None) -> None:
        """In a member: have these join the batch when the job succeeds. With `then`, they are an inner batch.

        A checkpoint stores them. A call that an earlier run has stored is not added again.
        """
        if (run := self._members_run()) is None or run.job.batch is None:
            raise RuntimeError(
                f"Only a member of the batch {self.id!r} can add to it, while it runs, as "
                "current_job().batch.add(...). Start another batch with app.batch(...)."
            )
        first = Added(run.job.batch, run.job.jid)
        run.additions = run.additions or first  # With no call in it, so that the job's threads cannot each set one.
        run.additions.add(self._client, calls, then)

    def _members_run(self) -> "Run | None":
        """The current run, if its job is a member of this batch."""
        run = running.find_run()
        ref = run.job.batch if run is not None and not run.is_over else None
        return run if ref is not None and ref.name == self.id and not ref.is_callback else None


def batch_of(client: Client, job: Payload) -> Batch | None:
    return None if (ref := job.batch) is None else Batch(client, ref.name)


def _holds_up_its_duplicates(run: "Run") -> bool:
    """Whether a job with this run's unique key is let in, and then cannot start until the run has ended."""
    if (lock := run.job.lock) is None or run.definition is None:
        return False
    reschedules = lock.type == "until_executed" and lock.on_conflict == "reschedule" and not lock.ttl
    return run.definition.excludes_duplicates or reschedules


def _noting_duplicates_of(run: "Run", batch: Batch, entries: Iterable[bytes]) -> Iterator[bytes]:
    """Redis does not know which job such a member is waiting for."""
    for entry in entries:
        lock = Payload(batches.read_entry(entry).payload).lock
        if lock and run.job.lock and lock.digest == run.job.lock.digest:
            batch._held_up_by = run
        yield entry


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
    if (run := running.find_run()) and _holds_up_its_duplicates(run):
        entries = _noting_duplicates_of(run, batch, entries)
    if on_commit:  # They are made now, so that a mistake rolls the transaction back.
        client.uncommitted_batches.defer(batch.id, on_commit, functools.partial(send, list(entries)))
    else:
        send(entries)
    return batch
