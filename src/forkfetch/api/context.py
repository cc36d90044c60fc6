"""What a job, its middleware and its hooks can know about it."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from forkfetch.api import checkpoints, running
from forkfetch.api.batch import Batch, batch_of
from forkfetch.api.registry import Hook
from forkfetch.producer.client import NewJob

if TYPE_CHECKING:
    from forkfetch._fast import Run


@dataclass(kw_only=True)
class JobContext:
    """One run of a job. `attempt` counts from 1. forkfetch makes these; their constructor is private."""

    jid: str
    name: str
    queue: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attempt: int = 1
    meta: dict[str, Any] = field(default_factory=dict)
    _run: "Run | None" = field(default=None, repr=False, compare=False)
    _batch: Batch | None = field(default=None, repr=False, compare=False)

    @property
    def batch(self) -> Batch | None:
        """A member's batch or, in a callback, the batch that ended."""
        if self._batch is None and self._run is not None:
            self._batch = batch_of(self._run.executor.client, self._run.job)
        return self._batch

    @property
    def resume_from(self) -> Any:
        """The last checkpoint that an earlier run of this job stored, or None."""
        return None if self._run is None else checkpoints.resume_from(self._run)

    def checkpoint(self, value: object, /) -> None:
        """Store a JSON value for any later run, with what the job has added to its batch. It waits for Redis."""
        point = checkpoints.prepare(self._run, value)
        assert self._run is not None
        checkpoints.store(self._run, point)

    async def acheckpoint(self, value: object, /) -> None:
        """Like `checkpoint`, but leaves the event loop free."""
        point = checkpoints.prepare(self._run, value)
        assert self._run is not None
        await asyncio.to_thread(checkpoints.store, self._run, point)

    @property
    def stopping(self) -> bool:
        """True once the master is told to stop, so that a long job can save its place and raise Requeue().

        Under --threads or --coroutines it is also true once the job is past its timeout, or cancelled.
        """
        return self._run is not None and (host := self._run.executor.host) is not None and host.stopping

    def progress(self, done: float, total: float) -> None:
        """Show how far the job has come. This writes to memory only, so call it as often as you like."""
        if self._run is not None and (host := self._run.executor.host) is not None:
            host.report_progress(self._run, float(done), float(total))


class _FromPayload:
    """A field that a run leaves out of its context, since most jobs never look. It is filled in when first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, context: JobContext | None, _: type) -> Any:
        if context is None or context._run is None:
            return self
        value = vars(context)[self._name] = getattr(context._run.job, self._name)
        return value


for _name in ("jid", "attempt", "meta"):
    setattr(JobContext, _name, _FromPayload(_name))


def call_enqueue_hooks(hooks: list[Hook], job: NewJob) -> dict[str, Any]:
    """Returns the job's meta, as the hooks leave it."""
    context = JobContext(**job._asdict())
    for hook in hooks:
        hook(context)
    return context.meta


def current_job() -> JobContext:
    """The job that is running. Raises RuntimeError outside one."""
    run = running.find_run()
    if run is None:
        raise RuntimeError("current_job() works only while a worker runs a job, not in a plain call.")
    return run.job_context
