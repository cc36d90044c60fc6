"""What a job, its middleware and its hooks can know about it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from forkfetch.runtime import running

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

    @property
    def stopping(self) -> bool:
        """True once the master is told to stop, so that a long job can save its place and raise Requeue()."""
        return False

    def progress(self, done: float, total: float) -> None:
        """Show how far the job has come. This writes to memory only, so call it as often as you like."""


class RunContext(JobContext):
    """The context of a job that is running. Each field is filled in when it is first read."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self.queue = run.queue

    @cached_property
    def jid(self) -> str:  # type: ignore[override]
        return self._run.job.jid

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return (self._run.definition or self._run.job).name

    @cached_property
    def attempt(self) -> int:  # type: ignore[override]
        return self._run.job.attempt

    @cached_property
    def meta(self) -> dict[str, Any]:  # type: ignore[override]
        return self._run.job.meta

    # The arguments are the run's own, so the job gets what a middleware puts there.

    @property
    def args(self) -> tuple[Any, ...]:
        return self._run.args or ()

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        self._run.args = args

    @property
    def kwargs(self) -> dict[str, Any]:
        if self._run.kwargs is None:
            self._run.kwargs = {}
        return self._run.kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Any]) -> None:
        self._run.kwargs = kwargs

    @property
    def stopping(self) -> bool:
        return (host := self._run.executor.host) is not None and host.stopping

    def progress(self, done: float, total: float) -> None:
        if (host := self._run.executor.host) is not None:
            host.report_progress(self._run, float(done), float(total))


def current_job() -> JobContext:
    """The job that is running. Raises RuntimeError outside one."""
    run = running.find_run()
    if run is None:
        raise RuntimeError("current_job() works only while a worker runs a job, not in a plain call.")
    return run.job_context
