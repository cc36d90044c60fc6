"""What a job, its middleware and its hooks can know about it."""

from dataclasses import dataclass, field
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
    _run: "Run | None" = field(default=None, repr=False, compare=False)

    @property
    def stopping(self) -> bool:
        """True once the master is told to stop, so that a long job can save its place and raise Requeue().

        Under --threads or --coroutines it is also true once the job is past its timeout.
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


def current_job() -> JobContext:
    """The job that is running. Raises RuntimeError outside one."""
    run = running.find_run()
    if run is None:
        raise RuntimeError("current_job() works only while a worker runs a job, not in a plain call.")
    return run.job_context
