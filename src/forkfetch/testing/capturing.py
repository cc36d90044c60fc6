"""`capture`: an app's jobs, kept in memory and run on request."""

import contextlib
import contextvars
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from forkfetch._fast import Executor, Run
from forkfetch.api import running
from forkfetch.api.app import App
from forkfetch.api.schedules import Interval, read_timing
from forkfetch.api.values import whole_number
from forkfetch.errors import ConfigError, Discard, Expired, JobCancelled, JobFailed, Requeue, Retry, UnknownJob
from forkfetch.producer.client import Captured
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.system._table import JobTable, table_bytes
from forkfetch.system.shared_state import Outcome
from forkfetch.worker import additions, admission, decisions
from forkfetch.worker.event_loop import EventLoop

if TYPE_CHECKING:
    from forkfetch.testing.backlog import Backlog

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


def _new_backlog(app: App) -> "Backlog":
    """pytest imports this module wherever forkfetch is installed, so the extra is imported only here."""
    try:
        from forkfetch.testing.backlog import Backlog
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("fakeredis", "lupa"):
            raise
        advice = 'Install the testing extra: pip install ".[testing]".'
        raise ConfigError(f"capture needs {error.name}. {advice}") from None
    return Backlog(app._registry.payload_limits)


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


class _Admission:
    """It asks for no permit, since limits do not apply."""

    def __init__(self, backlog: "Backlog") -> None:
        self._backlog = backlog

    def before_decoding(self, run: Run) -> bool:
        return True

    def before_calling(self, run: Run) -> bool:
        needs = admission.needs_without_limits(run)
        return not (needs.record or needs.claim or needs.unlock) or self._backlog.admit(run.job, needs)


class _Attempt(NamedTuple):
    """A job that was not admitted has had no run. `error` is what the test should hear of."""

    has_run: bool
    error: BaseException | None = None


class Capture:
    """Made by `capture`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._backlog = _new_backlog(app)
        self._event_loop = _LoopOnAThread()
        self._row = JobTable(bytearray(table_bytes(1))).add_row()  # No master reads it, so nothing times out.

    @property
    def enqueued(self) -> list[CapturedJob]:
        """The jobs that are waiting to run, oldest first."""
        return [self._show_enqueued(job) for job in self._backlog.waiting()]

    @property
    def dead(self) -> list[CapturedJob]:
        return [self._show_enqueued(job) for job in self._backlog.dead()]

    @property
    def schedules(self) -> dict[str, CapturedSchedule]:
        """Those that `app.schedule` has set, by name. None of them ticks."""
        shown = {}
        for record in self._backlog.schedules():
            job = self._show(Payload(bytes(record.job.payload)), record.job.options.delay, None)
            if isinstance(timing := read_timing(record.expression, record.tz), Interval):
                shown[record.name] = CapturedSchedule(job=job, every=timing.seconds)
            else:
                shown[record.name] = CapturedSchedule(job=job, cron=timing.expression, tz=timing.tz)
        return shown

    def drain(self, *, limit: int | None = None, raise_errors: bool = True) -> int:
        """Run the waiting jobs, and those that they enqueue, without their delays. Returns the number of runs.

        A job's exception is raised here, after its hooks. With `raise_errors=False` it is retried instead.
        """
        if limit is not None:
            return self._run_jobs(whole_number(limit, "limit", least=0), raise_errors)
        most = len(self._backlog.waiting()) + _MOST_EXTRA_RUNS
        runs = self._run_jobs(most, raise_errors)
        if runs == most and (left := self._backlog.waiting()):
            raise RuntimeError(
                f"{left[0].name} is still waiting after {runs:,} runs. If jobs never end, use drain(limit=N)."
            )
        return runs

    def _run_jobs(self, most: int, raise_errors: bool) -> int:
        runs = 0
        self._run_hook_jobs()
        while runs < most and (job := self._backlog.fetch()):
            self._app._import_included()
            has_run, error = self._run(job, job.queue, self._carry_out)
            runs += has_run
            self._run_hook_jobs()
            if error is not None and raise_errors:
                raise error
        return runs

    def _run_instead_of_waiting(self, seconds: float) -> None:
        if not self._run_jobs(1, raise_errors=False):
            time.sleep(min(seconds, 0.01))  # Another thread is running it.

    def _executor(self, event_loop: EventLoop) -> Executor:
        executor = Executor(self._app._client, self._row, event_loop.wait, admission=_Admission(self._backlog))
        executor.clock = self._backlog.clock
        return executor

    def _show_enqueued(self, job: Payload) -> CapturedJob:
        timing = self._backlog.timing(job)
        return self._show(job, timing.delay, timing.at)

    def _show(self, payload: Payload, delay: float | None, at: float | None) -> CapturedJob:
        executor = self._executor(self._event_loop)
        run = executor.new_run(payload.text, payload.queue)
        executor.read(run)
        with contextlib.suppress(UnknownJob):
            executor.decode(run)
        job, kind, message = run.job_context, run.job.get("error_class", str), run.job.get("error_message", str)
        return CapturedJob(
            name=job.name, args=job.args, kwargs=job.kwargs, queue=job.queue, jid=job.jid, meta=job.meta,
            attempt=job.attempt, delay=delay, error=kind and str(Failure(kind, message or "")),
            at=_date(at), priority=run.job.lane.priority, fair_key=run.job.lane.key or None,
            expires_at=_date(run.job.get("start_by", float)),
        )  # fmt: skip

    def _run_hook_jobs(self) -> None:
        while job := self._backlog.take_hook_job():
            ended = readable(job.object_text("ended_job")) or job
            self._run(job, ended.queue, lambda run: run.executor.perform(run))

    def _run(self, job: Payload, queue: str, carry_out: Callable[[Run], T]) -> T:
        with contextlib.ExitStack() as cleanup:
            event_loop = self._event_loop
            if running.current_run.get() is not None:  # One job is waiting for another's result.
                event_loop = cleanup.enter_context(contextlib.closing(_LoopOnAThread()))
            executor = self._executor(event_loop)
            run = executor.current = executor.new_run(job.text, queue)
            running.executors.append(executor)
            cleanup.callback(running.executors.remove, executor)
            return carry_out(run)

    def _carry_out(self, run: Run) -> _Attempt:
        try:
            if not run.executor.perform(run):
                return _Attempt(has_run=False)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self._settle_failure(run, error)
        ending = decisions.success(run, self._backlog.working_list)
        if run.additions is not None and run.additions.unsent:
            ending.how.adds = additions.hand_over(run)
        self._backlog.move(run.job, ending)
        return _Attempt(has_run=True)

    def _settle_failure(self, run: Run, error: BaseException) -> _Attempt:
        """A worker only logs what a hook or a backoff raises. Here that fails the test."""
        run.is_over = True
        decision = decisions.decide(run, self._backlog.working_list, error, decisions.retry_delay)
        if (answer := self._backlog.move(run.job, decision.move)) in (Answer.GONE, Answer.CANCELLED):
            return _Attempt(has_run=answer is Answer.CANCELLED)
        for hook in decision.hooks(self._app._registry):
            run.call(hook, run.job_context, error)
        if decision.outcome is Outcome.DEAD and isinstance(error, Retry):
            kind, message = decision.move.how.error or (None, None)
            spent = f"{run.job} raised Retry and has no retries left."
            return _Attempt(True, JobFailed(spent, error_class=kind, error_message=message))
        return _Attempt(True, None if isinstance(error, Retry | Requeue | Discard | JobCancelled | Expired) else error)


@contextlib.contextmanager
def capture(app: App, /) -> Iterator[Capture]:
    """Keep what `app` enqueues, from any thread, in memory. Its handles use that memory too."""
    if not isinstance(app, App):
        raise TypeError(f"capture takes your App, not a {type(app).__name__}.")
    jobs, client = Capture(app), app._client
    before = client.connections, client.captured
    client.connections = jobs._backlog.pool
    client.captured = Captured(jobs._backlog.working_list, jobs._run_instead_of_waiting)
    try:
        yield jobs
    finally:
        client.connections, client.captured = before
        jobs._event_loop.close()
