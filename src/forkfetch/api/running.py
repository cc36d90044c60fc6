"""Which job this process is running, for the code that the job calls."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from forkfetch.protocol.payloads import Unreadable

if TYPE_CHECKING:
    from forkfetch._fast import Run


class _HasRun(Protocol):
    @property
    def current(self) -> "Run | None": ...


current_run: "ContextVar[Run | None]" = ContextVar("forkfetch_run", default=None)
# A job's own threads lack its context, and go by the last of these.
executors: list[_HasRun] = []
# A worker sets this. A job that asks Redis about a lock or a status must find the jobs before it ended.
acknowledge_finished: Callable[[], None] = lambda: None  # noqa: E731


def find_run() -> "Run | None":
    run = current_run.get() or next((executor.current for executor in executors[-1:]), None)
    try:
        return run if run is not None and run.job else None
    except Unreadable:
        return None


def raise_if_interrupted() -> None:
    """For a wait of ours in a job on a thread, which nothing else would stop."""
    if (run := find_run()) and (host := run.executor.host) and host.is_late:
        raise run.interruption()
