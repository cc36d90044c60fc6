"""What a job, its middleware and its hooks can know about it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol


class Host(Protocol):
    """The worker that is running a job."""

    @property
    def stopping(self) -> bool: ...

    def report_progress(self, done: float, total: float) -> None: ...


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
    _host: Host | None = field(default=None, repr=False, compare=False)

    @property
    def stopping(self) -> bool:
        """True once the master is told to stop, so that a long job can save its place and raise Requeue()."""
        return self._host is not None and self._host.stopping

    def progress(self, done: float, total: float) -> None:
        """Show how far the job has come. This writes to memory only, so call it as often as you like."""
        if self._host is not None:
            self._host.report_progress(float(done), float(total))


# Set around a job that runs in Python, which may be outside a worker.
active: ContextVar[JobContext | None] = ContextVar("forkfetch_job", default=None)
# A worker sets this. It builds the context only when asked, and also answers a job's own threads.
ask_worker: Callable[[], JobContext | None] | None = None


def running_job() -> JobContext | None:
    return active.get() or (ask_worker() if ask_worker else None)


def current_job() -> JobContext:
    """The job that is running. Raises RuntimeError outside one."""
    job = running_job()
    if job is None:
        raise RuntimeError("current_job() works only while a worker runs a job, not in a plain call.")
    return job
