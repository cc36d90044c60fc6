"""`capture`: an app's jobs, kept in memory and run on request."""

import contextlib
import contextvars
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar, cast

from forkfetch._fast import Executor, Run
from forkfetch.api import running
from forkfetch.api.app import App
from forkfetch.api.schedules import Interval
from forkfetch.api.values import whole_number
from forkfetch.errors import Discard, Expired, JobCancelled, JobFailed, Requeue, Retry, UnknownJob
from forkfetch.protocol import batches, cancels, checkpoints, enqueue, notes, schedules, status
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.places import Place
from forkfetch.redis.pool import Pool
from forkfetch.system._progress import TABLE_BYTES, ProgressTable
from forkfetch.system.shared_state import Outcome
from forkfetch.testing.memory_queues import Entry
from forkfetch.testing.memory_store import Memory
from forkfetch.worker import additions, decisions
from forkfetch.worker.event_loop import EventLoop

T = TypeVar("T")

_MOST_EXTRA_RUNS = 10_000


@dataclass(frozen=True, kw_only=True)
class CapturedJob:
    """A job as its worker would decode it. `error` is its last failure, as "Class: message"."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    queue: str
    jid: str
    meta: dict[str, Any]
    attempt: int
    delay: float | None
    at: datetime | None
    error: str | None
    priority: int = 0
    fair_key: str | None = None
    expires_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class CapturedSchedule:
    """What `app.schedule` was given: `every`, in seconds, or else `cron` and `tz`."""

    job: CapturedJob
    every: float | None = None
    cron: str | None = None
    tz: str | None = None


def _date(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, timezone.utc)


class _LoopOnAThread(EventLoop):
    """The test may have an event loop of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1, "forkfetch-capture")

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        return self._thread.submit(contextvars.copy_context().run, super().wait, awaitable).result()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(super().close).result()


class _Diversion:
    """Takes the place of an app's connections."""

    def __init__(self, stand_ins: dict[object, Callable[..., Any]]) -> None:
        self._stand_ins = stand_ins

    def use(self, operation: object, /, *args: Any) -> Any:
        return self._stand_ins[operation](*args)

    read = use


class Capture:
    """Made by `capture`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._memory = memory = Memory(app._registry)
        self._event_loop = _LoopOnAThread()
        self._table = ProgressTable(memoryview(bytearray(TABLE_BYTES)))  # No master reads it, so nothing times out.
        self._diversion = _Diversion(
            {
                enqueue.enqueue: memory.enqueue,
                status.read: memory.record,
                status.wait_for_end: self._run_for_result,
                cancels.cancel: memory.cancel,
                checkpoints.read: memory.checkpoint,
                checkpoints.write: memory.write_checkpoint,
                batches.fill: memory.batches.fill,
                batches.abandon: memory.batches.abandon,
                batches.begin_cancelling: memory.batches.begin_cancelling,
                batches.status: memory.batches.status,
                batches.results: memory.batches.results,
                notes.add: memory.add_note,
                notes.read: memory.notes,
                schedules.store: memory.set_schedule,
                schedules.remove: memory.remove_schedule,
            }
        )

    @property
    def enqueued(self) -> list[CapturedJob]:
        """The jobs that are waiting to run, oldest first."""
        return [self._show(entry) for entry in list(self._memory.pending.values())]

    @property
    def dead(self) -> list[CapturedJob]:
        return [self._show(entry) for entry in self._memory.dead]

    @property
    def schedules(self) -> dict[str, CapturedSchedule]:
        """Those that `app.schedule` has set, by name. None of them ticks."""
        shown = {}
        for name, (timing, template) in list(self._memory.schedules.items()):
            options = template.options
            job = self._show(Entry(0, Payload(bytes(template.payload)), options.queue, options.delay))
            if isinstance(timing, Interval):
                shown[name] = CapturedSchedule(job=job, every=timing.seconds)
            else:
                shown[name] = CapturedSchedule(job=job, cron=timing.expression, tz=timing.tz)
        return shown

    def drain(self, *, limit: int | None = None, raise_errors: bool = True) -> int:
        """Run the waiting jobs, and those that they enqueue, without their delays. Returns the number of runs.

        A job's exception is raised here, after its hooks. With `raise_errors=False` it is retried instead.
        """
        most = math.inf if limit is None else whole_number(limit, "limit", least=0)
        endless = len(self._memory.pending) + _MOST_EXTRA_RUNS if limit is None else math.inf
        runs = 0
        self._run_notices()
        while self._memory.pending and runs < most:
            if runs == endless:
                name = next(iter(self._memory.pending.values())).job.name
                raise RuntimeError(
                    f"{name} is still waiting after {runs:,} runs. If jobs never end, use drain(limit=N)."
                )
            runs += 1
            self._app._import_included()
            error = self._run(self._memory.start_next(), self._carry_out)
            self._run_notices()
            if error is not None and raise_errors:
                raise error
        return runs

    def _run_for_result(self, jid: str, seconds: float) -> None:
        if not self.drain(limit=1, raise_errors=False):
            time.sleep(min(seconds, 0.01))  # Another thread is running it.

    def _executor(self, event_loop: EventLoop) -> Executor:
        executor = Executor(self._app._client, self._table, event_loop.wait)
        executor.clock = self._memory.clock
        return executor

    def _show(self, entry: Entry) -> CapturedJob:
        executor = self._executor(self._event_loop)
        run = executor.new_run(entry.job.text, entry.queue)
        executor.read(run)
        with contextlib.suppress(UnknownJob):
            executor.decode(run)
        job, kind, message = run.job_context, run.job.get("error_class", str), run.job.get("error_message", str)
        return CapturedJob(
            name=job.name, args=job.args, kwargs=job.kwargs, queue=job.queue, jid=job.jid, meta=job.meta,
            attempt=job.attempt, delay=entry.delay, error=kind and str(Failure(kind, message or "")),
            at=_date(entry.at), priority=run.job.lane.priority, fair_key=run.job.lane.key or None,
            expires_at=_date(run.job.get("start_by", float)),
        )  # fmt: skip

    def _run_notices(self) -> None:
        while self._memory.notices:
            self._run(self._memory.notices.popleft(), lambda run, _: run.executor.perform(run))

    def _run(self, entry: Entry, carry_out: Callable[[Run, Entry], T]) -> T:
        with contextlib.ExitStack() as cleanup:
            event_loop = self._event_loop
            if running.current_run.get() is not None:  # One job is waiting for another's result.
                event_loop = cleanup.enter_context(contextlib.closing(_LoopOnAThread()))
            executor = self._executor(event_loop)
            run = executor.current = executor.new_run(entry.job.text, entry.queue)
            running.executors.append(executor)
            cleanup.callback(running.executors.remove, executor)
            return carry_out(run, entry)

    def _carry_out(self, run: Run, entry: Entry) -> BaseException | None:
        """Returns what a test should hear of. A worker only logs what a hook or a backoff raises; here it fails."""
        place = Place("working", "", run.queue)
        try:
            run.executor.perform(run)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            run.is_over = True
            decision = decisions.decide(run, place, error, decisions.retry_delay)
            if not self._memory.apply(entry, decision.move):
                return None
            for hook in decision.hooks(self._app._registry):
                run.call(hook, run.job_context, error)
            if decision.outcome is Outcome.DEAD and isinstance(error, Retry):
                return JobFailed(f"{entry.job} raised Retry and has no retries left.")
            return None if isinstance(error, Retry | Requeue | Discard | JobCancelled | Expired) else error
        ending = decisions.success(run, place)
        if run.additions is not None and run.additions.entries:
            ending.how.adds = additions.set_aside(run)
        self._memory.apply(entry, ending)
        return None


@contextlib.contextmanager
def capture(app: App, /) -> Iterator[Capture]:
    """Keep what `app` enqueues, from any thread, in memory. Its handles use that memory too."""
    if not isinstance(app, App):
        raise TypeError(f"capture takes your App, not a {type(app).__name__}.")
    jobs, client = Capture(app), app._client
    connections, client.connections = client.connections, cast(Pool, jobs._diversion)
    try:
        yield jobs
    finally:
        client.connections = connections
        jobs._event_loop.close()
