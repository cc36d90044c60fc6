"""An app's producer side: turning calls into payloads, and handing them to Redis."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from msgspec import UNSET, Raw

from forkfetch.api import running
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.api.rules import fair_key_for, lock_for
from forkfetch.arguments.arguments import Call
from forkfetch.arguments.codecs import PLAIN
from forkfetch.errors import DuplicateJob, EnqueueError
from forkfetch.logs.logger import log
from forkfetch.producer.multiplexer import Multiplexer
from forkfetch.producer.room_waits import RoomWait
from forkfetch.producer.transactions import AwaitingCommit
from forkfetch.protocol import cancels, locks, notes, room, status
from forkfetch.protocol.enqueue import REJECTED, EnqueueOptions, Expiry, PreparedJob, enqueue
from forkfetch.protocol.header import ASYNC_FORM, MUST_ASK, NAMED_BY_CALLER, Header, limits_text, new_token
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import BatchRef, NewPayload, encode, new_jid, without_markup
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection
from forkfetch.redis.choices import RedisChoice, resolve
from forkfetch.redis.errors import Misconfigured, Redirected, Refused, StoreError, is_full
from forkfetch.redis.pool import Pool, Unreachable

P = ParamSpec("P")
T = TypeVar("T")

Texts = tuple[Raw, Raw | None]  # The JSON of a call's positional arguments, and of its keywords.
Given = tuple[Sequence[Any], dict[str, Any]]  # The same two, as the caller gave them.


@dataclass(frozen=True)
class Using:
    """What `using` sets. `at` is in epoch seconds. Where one of the last five is None, the job's definition decides."""

    queue: str
    delay: float | None = None
    at: float | None = None
    meta: dict[str, Any] | None = None
    on_commit: bool | str = False
    jid: str | None = None
    expiry: Expiry | None = None
    priority: int | None = None
    fair_key: str | None = None
    timeout: float | None = None
    retries: int | None = None

    @cached_property
    def overrides_job(self) -> bool:
        return any(each is not None for each in (self.expiry, self.priority, self.fair_key, self.timeout, self.retries))

    def chosen_for(self, job: Definition) -> dict[str, Any]:
        """Those that are not the defaults."""
        defaults, own = vars(Using(job.queue)), vars(self)
        return {name: own[name] for name, default in defaults.items() if own[name] != default}


class NewJob(NamedTuple):
    """What an on_enqueue hook is told."""

    jid: str
    name: str
    queue: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    meta: dict[str, Any]


CallEnqueueHooks = Callable[[list[Hook], NewJob], dict[str, Any]]  # It gives the job's meta.


class Captured(NamedTuple):
    """Under `capture` no worker runs the jobs, so a caller that would wait for so many seconds runs the next job."""

    working_list: Place
    run_next_job: Callable[[float], None]


def enqueue_error(error: StoreError) -> EnqueueError:
    if isinstance(error, Unreachable | Misconfigured):
        return EnqueueError(f"Nothing was enqueued. {error}")
    if isinstance(error, Redirected):
        return EnqueueError(f"Nothing was enqueued: {error}.")
    if not isinstance(error, Refused):
        return EnqueueError(f"Redis did not confirm the enqueue ({error}). It may or may not have happened.")
    if is_full(error):
        return EnqueueError("Nothing was enqueued: Redis is full. Let workers drain it, or raise its maxmemory.")
    return EnqueueError(f"Redis refused the enqueue: {error}")


def _note_enqueued(worker: room.WorkersWrites, jobs: Sequence[PreparedJob]) -> None:
    run = running.current_run.get()
    worker.note_enqueued((job.text for job in jobs), jobs[-1].queue, run.queue if run else None)


def _as_received(job: Definition, texts: Texts) -> Call:
    """Locks and limits go by what the job will receive, so that 1 and 1.0 for a float are one key."""
    if texts[1] is None:
        with contextlib.suppress(ValueError):
            return job.arguments.decode_positional(texts[0]), {}
    return job.arguments.decode(*texts)


def _limits_hint(job: Definition, texts: Texts) -> str | None:
    """None if only a worker can work the limits out."""
    if job.fixed_limits_text is not None or job.has_limit_key_function:
        return job.fixed_limits_text
    try:
        return limits_text(job.limits_for(_as_received(job, texts)))
    except Exception:  # The worker will meet the same error, and fail the job with it.
        return None


def _add_lock(job: Definition, texts: Texts, payload: NewPayload, stored: EnqueueOptions) -> None:
    assert job.unique is not None
    lock = payload.unique_lock = lock_for(job.unique, job.arguments, _as_received(job, texts))
    if lock.type != "while_executing":
        stored.claim = locks.claim(lock, job.name, *texts)
    if lock.on_conflict == "reject":
        stored.rejection = str(REJECTED)
    if lock.debounce:
        payload.enqueued_at = None


def _header(job: Definition, texts: Texts, payload: NewPayload, stored: EnqueueOptions | None, lane: str) -> str | None:
    """None for a plain job."""
    must_ask = payload.unique_lock is not None and payload.unique_lock.is_settled_at_start
    limits = None if must_ask else _limits_hint(job, texts)
    has_record = stored and (stored.result_ttl or stored.is_named or stored.claim or payload.forkfetch_batch)
    flags = ASYNC_FORM if job.async_form is job else ""
    if stored is not None and stored.is_named:
        flags += NAMED_BY_CALLER
    if limits is None:
        flags += MUST_ASK
    if not (has_record or lane or flags or limits):
        return None
    return Header(new_token() if has_record else "", payload.jid, lane, flags, limits or "").written()


def _lane(job: Definition, options: Using, texts: Texts, given: Given | None) -> Lane:
    key = options.fair_key
    if key is None and job.fair_by is not None:
        args, kwargs = given or job.arguments.decode(*texts)
        key = fair_key_for(job.fair_by, job.arguments, (tuple(args), kwargs))
    return Lane(job.priority if options.priority is None else options.priority, key or "")


class Client:
    def __init__(self, registry: JobRegistry, call_enqueue_hooks: CallEnqueueHooks) -> None:
        self.registry = registry
        self._call_enqueue_hooks = call_enqueue_hooks
        self.redis = RedisChoice()
        self.connections: Pool | None = None
        self.captured: Captured | None = None
        self._multiplexer: Multiplexer | None = None
        self.uncommitted_jobs, self.uncommitted_batches = AwaitingCommit(), AwaitingCommit()

    @property
    def pool(self) -> Pool:
        if self.connections is None:
            pool = Pool(resolve(self.redis))
            self.connections = self.connections or pool  # Another thread may have come first.
        return self.connections

    @property
    def multiplexer(self) -> Multiplexer:
        multiplexer, pool = self._multiplexer, self.pool
        # What a fork inherits has no thread, and holds requests that are the parent's to send.
        if multiplexer is None or multiplexer.pool is not pool or multiplexer.pid != os.getpid():
            multiplexer = self._multiplexer = Multiplexer(pool)
        return multiplexer

    def write(self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """As `Pool.use`, for one script that adds data. In a worker it waits for a full Redis to have room."""
        wait = None
        while True:
            try:
                return self.pool.use(action, *args, **kwargs)
            except Refused as error:
                pause = (wait := wait or RoomWait()).next_pause(error)
            time.sleep(pause)

    async def _awrite(self, write: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        wait = None
        while True:
            try:
                return await write(*args, **kwargs)
            except Refused as error:
                pause = (wait := wait or RoomWait()).next_pause(error)
            await asyncio.sleep(pause)

    def prepare(self, job: Definition, options: Using, args: Sequence[Any], kwargs: dict[str, Any]) -> PreparedJob:
        return self.prepare_encoded(job, options, job.arguments.encode(args, kwargs), None, (args, kwargs))

    def prepare_encoded(
        self,
        job: Definition,
        options: Using,
        texts: Texts,
        batch: BatchRef | None,
        given: Given | None = None,
        with_hooks: bool = True,
    ) -> PreparedJob:
        """A job of a `batch` gets its `enqueued_at` from Redis, when it is released."""
        jid, now, queue = options.jid or new_jid(), time.time(), options.queue
        later = options.delay or options.at is not None or batch is not None
        enqueued_at = None if later else now
        payload = NewPayload(job.name, UNSET, queue, jid, job.retry_field, now, enqueued_at)
        payload.args, payload.kwargs = texts
        meta = options.meta
        if self.registry.on_enqueue and with_hooks:
            args, kwargs = given or job.arguments.decode(*texts)
            new_job = NewJob(jid, job.name, queue, tuple(args), kwargs, dict(meta or {}))
            meta = self._call_enqueue_hooks(self.registry.on_enqueue, new_job)
        if meta:
            payload.meta = Raw(PLAIN.encode(meta, f"The meta of {job.name}"))
        stored, lane, has_own_terms = None, "", job.has_lane_or_expiry or options.overrides_job
        if later or job.unique or job.result_ttl or options.jid or self.registry.on_finish or has_own_terms:
            payload.result_ttl, payload.forkfetch_batch = job.result_ttl, batch
            stored = EnqueueOptions(queue, jid, job.name, options.delay or None, options.at, job.result_ttl)
            stored.is_named = bool(options.jid)
            stored.finish_hooks = self.registry.finish_hooks(self.registry.jobs.get(job.name))
            if job.unique:
                _add_lock(job, texts, payload, stored)
            if has_own_terms:
                lane = _lane(job, options, texts, given).id or ""
                stored.expiry, payload.run_timeout = options.expiry or job.expiry, options.timeout
                payload.retry = job.retry_field if options.retries is None else options.retries
        if stored is not None or job.limits or job.async_form is job:
            payload.header = _header(job, texts, payload, stored, lane) or UNSET
        text = encode(payload)
        breach = self.registry.payload_limits.breach(text)
        if (payload.kwargs or payload.meta) and not breach and b"<" in text:
            payload.kwargs, payload.meta = without_markup(payload.kwargs), without_markup(payload.meta)
            text = encode(payload)
            breach = self.registry.payload_limits.breach(text)
        if breach:
            raise EnqueueError(f"{job.name} was not enqueued: {breach}.")
        return PreparedJob(text, queue, jid, stored)

    def submit(self, jobs: Sequence[PreparedJob]) -> list[bytes]:
        """For each job, the jid of the original that kept it out, or b"". An error counts those `enqueued` so far."""
        try:
            if any(job.may_be_duplicate for job in jobs if job.options):
                running.acknowledge_finished()
            originals = self.write(enqueue, jobs)
        except StoreError as error:
            raise enqueue_error(error) from None
        if room.worker:
            _note_enqueued(room.worker, jobs)
        if any(originals):
            self._report_duplicates(jobs, originals)
        if len(originals) < len(jobs):  # Replacing large jobs has cut the step short.
            try:
                originals += self.submit(jobs[len(originals) :])
            except EnqueueError as error:
                error.enqueued += originals.count(b"")
                raise
        return originals

    async def asubmit(self, job: PreparedJob) -> bytes:
        try:
            original = await self._awrite(self.multiplexer.enqueue, job)
        except StoreError as error:
            raise enqueue_error(error) from None
        if room.worker:
            _note_enqueued(room.worker, (job,))
        if original:
            self._report_duplicates((job,), [original])
        return original

    def read_status(self, jid: str) -> status.Report:
        running.acknowledge_finished()
        return self.pool.read(status.read, jid)

    def cancel(self, jid: str, if_running: bool, *, may_search: bool = True) -> bool:
        if (uncommitted := self.uncommitted_jobs.cancel(jid)) and not uncommitted.is_named:
            return True
        running.acknowledge_finished()  # A job of a caller's jid may be in Redis as well.
        return self.pool.use(cancels.cancel, jid, if_running, may_search) or bool(uncommitted)

    async def aread_status(self, jid: str) -> status.Report:
        return await self.multiplexer.watch(jid, time.monotonic(), 0)

    async def aadd_note(self, jid: str, note: bytes) -> list[bytes]:
        return cast(list[bytes], await self._awrite(self.multiplexer.ask, notes.add_to_each, (jid, note), len(note)))

    async def aread_notes(self, jid: str) -> list[bytes]:
        jid.encode()  # One that cannot be sent must fail here, and not its whole bundle.
        return cast(list[bytes], await self.multiplexer.ask(notes.read_each, jid))

    def wait_for_end(self, jid: str, began: float, seconds: float) -> None:
        """Return when the job ends, or after `seconds`. The caller has been waiting for it since `began`."""
        if self.captured:
            self.captured.run_next_job(seconds)
        elif not self.pool.try_blocking(status.wait_for_end, jid, seconds):
            self.multiplexer.watch_from_thread(jid, began, seconds)

    def pause(self, seconds: float) -> None:
        """Between two looks at something that jobs will change."""
        if self.captured:
            self.captured.run_next_job(seconds)
        else:
            time.sleep(seconds)

    def _report_duplicates(self, jobs: Sequence[PreparedJob], originals: list[bytes]) -> None:
        for job, original in zip(jobs, originals, strict=False):
            if original and job.options and job.options.claim and original.decode() != job.jid:
                message = f"{job.options.name} was not enqueued: jid={original.decode()} holds its unique lock"
                if job.options.claim.lock.on_conflict == "raise":
                    error = DuplicateJob(f"{message}.")
                    error.enqueued = originals.count(b"")
                    raise error
                log.info("%s", message)
