"""A function that can be enqueued."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar, cast

from forkfetch.api import counterparts
from forkfetch.api.calls import Call, checked
from forkfetch.api.definition import Definition, checked_expiry, checked_priority
from forkfetch.api.handle import Handle
from forkfetch.api.values import Duration, moment, own_name, queue_name, seconds, whole_number
from forkfetch.errors import EnqueueError
from forkfetch.producer.client import Client, Using
from forkfetch.producer.transactions import at_commit, from_django
from forkfetch.protocol.enqueue import CHUNK_BYTES, MAX_CHUNK, PreparedJob
from forkfetch.protocol.keys import JOBS_PER_SCRIPT

P = ParamSpec("P")
R = TypeVar("R")


class Job(Generic[P, R]):
    """Made by `@app.job`. Calling it just calls the function."""

    def __init__(self, client: Client, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self._client = client
        self._definition = definition
        self._options = Using(definition.queue)

    def __repr__(self) -> str:
        return f"<Job {self.name} on queue {self.queue}>"

    @property
    def name(self) -> str:
        return self._definition.name

    @property
    def queue(self) -> str:
        return self._options.queue

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if guard := self._definition.arguments.guard:
            guard(args, kwargs)
        function: Callable[P, R] = self._definition.function
        return function(*args, **kwargs)

    def using(
        self,
        *,
        queue: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        meta: Mapping[str, Any] | None = None,
        on_commit: bool | str | None = None,
        jid: str | None = None,
        expires: Duration | datetime | None = None,
        priority: int | None = None,
        timeout: Duration | None = None,
        retries: int | None = None,
    ) -> "Job[P, R]":
        """This job with other options for enqueueing. `on_commit` is True or a Django database's alias.

        While a job of that `jid` is unfinished or has a record, another is not enqueued.
        """
        changes: dict[str, Any] = {}
        if delay is not None and at is not None:
            raise ValueError("Give delay or at, not both.")
        if delay is not None:
            changes.update(delay=seconds(delay, "delay"), at=None)
        if at is not None:
            changes.update(delay=None, at=moment(at, "at"))
        if queue is not None:
            changes["queue"] = queue_name(queue)
        if meta is not None:
            changes["meta"] = {**(self._options.meta or {}), **meta}
        if on_commit is not None:
            changes["on_commit"] = on_commit
        if jid is not None:
            changes["jid"] = own_name(jid, "jid")
        if expires is not None:
            changes["expiry"] = checked_expiry(expires)
        if priority is not None:
            changes["priority"] = checked_priority(priority)
        if timeout is not None:
            changes["timeout"] = seconds(timeout, "timeout", positive=True)
        if retries is not None:
            changes["retries"] = whole_number(retries, "retries", least=0)
        return self._with(**changes)

    def _with(self, **changes: Any) -> "Job[P, R]":
        other = object.__new__(type(self))  # Several times as fast as copy.copy.
        vars(other).update(vars(self), _options=dataclasses.replace(self._options, **changes))
        return other

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return self._send(self._client.prepare(self._definition, self._options, args, kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Like `enqueue`, but leaves the event loop free. If it is cancelled, the job may be in or not."""
        prepared = self._client.prepare(self._definition, self._options, args, kwargs)
        if self._options.on_commit:  # A Django transaction belongs to the thread that asgiref keeps for it.
            send = from_django("asgiref.sync").sync_to_async(self._send)
            return cast(Handle[R], await send(prepared))
        handle = self._handle(prepared)
        if original := await self._client.asubmit(prepared):
            handle.jid, handle.duplicate = original.decode(), True
        return handle

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """A call for a batch, a chain or `enqueue_many`. Its arguments are checked and copied now."""
        return Call(self._client, self._definition, self._options, self._definition.arguments.encode(args, kwargs))

    def enqueue_many(self, calls: Iterable[Call[Any] | Sequence[Any]], /) -> int:
        """Enqueue one job for each bound call or tuple of arguments, in chunks, and count those that got in.

        It is not atomic: whatever it raises has the count so far as `.enqueued`.
        """
        count = 0
        try:
            for chunk, on_commit in self._chunks(calls):
                if on_commit:
                    at_commit(on_commit, functools.partial(self._client.submit, chunk))
                    count += len(chunk)
                else:
                    count += self._client.submit(chunk).count(b"")
        except Exception as error:
            with contextlib.suppress(AttributeError):
                error.enqueued = count + (error.enqueued if isinstance(error, EnqueueError) else 0)  # type: ignore[attr-defined]
            raise
        return count

    def _chunks(self, calls: Iterable[Call[Any] | Sequence[Any]]) -> Iterator[tuple[list[PreparedJob], bool | str]]:
        """Each with its `on_commit`."""
        prepare, definition, options = self._client.prepare_encoded, self._definition, self._options
        if options.jid:
            raise ValueError("Many jobs cannot share a jid. Give each its own, as job.using(jid=...).bind(...).")
        encode, chosen = definition.arguments.encode, options.chosen_for(definition)
        chunk: list[PreparedJob] = []
        size, chunk_waits_for, is_one_push = 0, options.on_commit, True
        for call in calls:
            if isinstance(call, (tuple, list)):
                prepared = prepare(definition, options, encode(call, {}), None, (call, {}))
                waits_for = options.on_commit
            elif isinstance(call, Call):
                own = call._options_over(chosen) if chosen else call._options
                prepared, waits_for = checked(call, self._client, "An item")._prepare(None, own), own.on_commit
            else:
                kind = type(call).__name__
                raise TypeError(f"enqueue_many takes a tuple of arguments or a bound call for each job, not a {kind}.")
            # Anything but one push takes Redis a step for each job, so fewer of those jobs share a script.
            is_one_push = prepared.options is None and (not chunk or (is_one_push and prepared.queue == chunk[0].queue))
            if chunk and (waits_for != chunk_waits_for or (not is_one_push and len(chunk) >= JOBS_PER_SCRIPT)):
                yield chunk, chunk_waits_for
                chunk, size, is_one_push = [], 0, prepared.options is None
            chunk.append(prepared)
            size, chunk_waits_for = size + len(prepared.text), waits_for
            if len(chunk) == MAX_CHUNK or size > CHUNK_BYTES:
                yield chunk, waits_for
                chunk, size = [], 0
        if chunk:
            yield chunk, chunk_waits_for

    def _handle(self, prepared: PreparedJob) -> Handle[R]:
        untracked = None if self._definition.result_ttl else self._definition.name
        return Handle(self._client, prepared.jid, untracked, self._options.jid)

    def _send(self, prepared: PreparedJob) -> Handle[R]:
        handle = self._handle(prepared)
        if self._options.on_commit:
            push = functools.partial(self._push, prepared, handle)
            handle._uncommitted = self._client.uncommitted_jobs.defer(prepared.jid, self._options.on_commit, push)
            handle._uncommitted.is_named = bool(self._options.jid)
        else:
            self._push(prepared, handle)
        return handle

    def _push(self, prepared: PreparedJob, handle: Handle[R]) -> None:
        if original := self._client.submit((prepared,))[0]:
            handle.jid, handle.duplicate = original.decode(), True


counterparts.explain(
    Job,
    {
        "delay send kiq perform_async": "job.enqueue(...)",
        "apply_async send_with_options": "job.using(delay=..., at=..., queue=...).enqueue(...)",
        "delay_on_commit apply_async_on_commit": "job.using(on_commit=True).enqueue(...)",
        "s si signature": "job.bind(...), with app.batch or app.chain",
        "apply call_local": "job(...), which is a plain call",
        "retry": "`raise Retry(delay=...)`",
        "request": "current_job()",
        "map starmap chunks": "job.enqueue_many(...)",
    },
)
