"""`capture`: an app's jobs, kept in memory and run on request."""

import contextlib
import contextvars
import inspect
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, cast

from forkfetch.api import context, handle
from forkfetch.api.app import App
from forkfetch.api.context import JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.api.values import whole_number
from forkfetch.encoding.failures import Failure
from forkfetch.encoding.payloads import Payload
from forkfetch.errors import Discard, JobFailed, Requeue, Retry, UnknownJob
from forkfetch.store import enqueue, notes, status
from forkfetch.store.connection.pool import Pool
from forkfetch.testing.memory_store import Entry, Memory
from forkfetch.worker import retries
from forkfetch.worker.runner import Runner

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


class _Runner(Runner):
    """Coroutines run on a thread of their own, since the test may have an event loop too."""

    def __init__(self, registry: JobRegistry) -> None:
        super().__init__(registry)
        self._thread = ThreadPoolExecutor(1, "forkfetch-capture")

    def call(self, function: Hook, /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not inspect.isawaitable(result):
            return result
        return self._thread.submit(contextvars.copy_context().run, super().call, lambda: result).result()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(super().close).result()


class _Diversion:
    """Takes the place of an app's connections."""

    def __init__(self, stand_ins: dict[object, Callable[..., Any]]) -> None:
        self._stand_ins = stand_ins

    def use(self, operation: object, /, *args: Any) -> Any:
        return self._stand_ins[operation](*args)


class Capture:
    """Made by `capture`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._memory = memory = Memory()
        self._runner = _Runner(app._registry)
        self._diversion = _Diversion(
            {
                enqueue.enqueue: memory.enqueue,
                status.read: memory.record,
                status.wait_for_end: self._run_for_result,
                handle._cancel: memory.cancel,
                notes.add: memory.add_note,
                notes.read: memory.notes,
            }
        )

    @property
    def enqueued(self) -> list[CapturedJob]:
        """The jobs that are waiting to run, oldest first."""
        return [self._show(entry) for entry in list(self._memory.pending.values())]

    @property
    def dead(self) -> list[CapturedJob]:
        return [self._show(entry) for entry in self._memory.dead]

    def drain(self, *, limit: int | None = None, raise_errors: bool = True) -> int:
        """Run the waiting jobs, and those that they enqueue, without their delays. Returns the number of runs.

        A job's exception is raised here, after its hooks. With `raise_errors=False` it is retried instead.
        """
        most = math.inf if limit is None else whole_number(limit, "limit", least=0)
        endless = len(self._memory.pending) + _MOST_EXTRA_RUNS if limit is None else math.inf
        runs = 0
        while self._memory.pending and runs < most:
            if runs == endless:
                name = next(iter(self._memory.pending.values())).job.name
                raise RuntimeError(
                    f"{name} is still waiting after {runs:,} runs. If jobs never end, use drain(limit=N)."
                )
            runs += 1
            if (error := self._run_next()) is not None and raise_errors:
                raise error
        return runs

    def _run_for_result(self, jid: str, seconds: float) -> None:
        if not self.drain(limit=1, raise_errors=False):
            time.sleep(min(seconds, 0.01))  # Another thread is running it.

    def _show(self, entry: Entry) -> CapturedJob:
        job = self._runner.describe(entry.job, entry.queue)
        with contextlib.suppress(UnknownJob):
            self._runner.look_up(entry.job, job)
        kind, message = entry.job.get("error_class", str), entry.job.get("error_message", str)
        return CapturedJob(
            name=job.name, args=job.args, kwargs=job.kwargs, queue=job.queue, jid=job.jid, meta=job.meta,
            attempt=job.attempt, delay=entry.delay, error=kind and str(Failure(kind, message or "")),
            at=None if entry.at is None else datetime.fromtimestamp(entry.at, timezone.utc),
        )  # fmt: skip

    def _run_next(self) -> BaseException | None:
        self._app._import_included()
        if context.active.get() is None:
            return self._run(self._runner, self._memory.start_next())
        with contextlib.closing(_Runner(self._app._registry)) as another:  # One job is waiting for another's result.
            return self._run(another, self._memory.start_next())

    def _run(self, runner: Runner, entry: Entry) -> BaseException | None:
        job, definition, succeeded = runner.describe(entry.job, entry.queue), None, False
        try:
            definition = runner.look_up(entry.job, job)
            result = contextvars.copy_context().run(runner.perform, definition, job)
            succeeded = True
            value = definition.arguments.result.encode(result, "Its result") if definition.result_ttl else b""
        except Requeue as requeue:
            self._memory.put(entry.job, entry.queue, delay=requeue.delay or None, front=True)
        except Discard as discard:
            self._memory.end(entry.job, "cancelled", f"it was discarded: {Failure.of(discard).message}".encode())
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not succeeded and retries.has_retries_left(entry.job, definition):
                return self._retry(runner, entry, job, definition, error)
            return self._bury(runner, entry, job, error)
        else:
            self._memory.end(entry.job, "succeeded", value)
        return None

    def _retry(
        self, runner: Runner, entry: Entry, job: JobContext, definition: Definition | None, error: BaseException
    ) -> BaseException | None:
        delay = retries.retry_delay(entry.job, definition, error)
        self._memory.put(
            Payload(Failure.of(error).written_into(entry.job)), entry.queue, delay=delay, status="retrying"
        )
        if isinstance(error, Retry):
            return None
        _tell(runner, runner.registry.on_error, job, error)
        return error

    def _bury(self, runner: Runner, entry: Entry, job: JobContext, error: BaseException) -> BaseException:
        failure, registry = Failure.of(error), runner.registry
        entry.job = Payload(failure.written_into(entry.job))
        self._memory.dead.append(entry)
        self._memory.end(entry.job, "dead", str(failure).encode())
        if isinstance(error, Retry):
            _tell(runner, registry.on_dead, job, error)
            return JobFailed(f"{entry.job} raised Retry and has no retries left.")
        _tell(runner, registry.on_error + registry.on_dead, job, error)
        return error


def _tell(runner: Runner, hooks: list[Hook], job: JobContext, error: BaseException) -> None:
    """A worker logs what a hook raises. A test should fail on it."""
    for hook in hooks:
        own = contextvars.copy_context()
        own.run(context.active.set, job)
        own.run(runner.call, hook, job, error)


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
        jobs._runner.close()
