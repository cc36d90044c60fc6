"""A reference to one enqueued job."""

import asyncio
import contextlib
import math
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar, overload

from forkfetch.api import counterparts, running
from forkfetch.api.values import Duration, seconds
from forkfetch.api.waits import Wait
from forkfetch.arguments.codecs import PLAIN
from forkfetch.errors import ConfigError, JobFailed, ResultTimeout
from forkfetch.producer.client import Client
from forkfetch.producer.transactions import Uncommitted
from forkfetch.protocol.status import Report, Status
from forkfetch.redis.errors import Unavailable

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

_LONGEST_BLOCK = 5.0  # So that a dead connection, or a record that was deleted, is noticed.
_LONGEST_BLOCK_IN_JOB = 2.0  # And so that a deadlock is.
_PAUSE_WHILE_AWAY = 0.25

_capture_locks: "weakref.WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]" = weakref.WeakValueDictionary()


def deadline_after(timeout: Duration | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else seconds(timeout, "timeout"))


def _pause_for(error: Unavailable, client: Client, deadline: float) -> float:
    """A process that has never reached Redis does not wait, since its URL may be wrong."""
    if (left := deadline - time.monotonic()) <= 0 or not client.pool.address.memory.has_worked:
        raise error
    return min(left, _PAUSE_WHILE_AWAY)


def first_answer(read: Callable[[], T], client: Client, deadline: float) -> T:
    """For a wait that begins while Redis is away."""
    while True:
        try:
            return read()
        except Unavailable as error:
            running.raise_if_interrupted()
            time.sleep(_pause_for(error, client, deadline))


@contextlib.contextmanager
def waiting() -> Iterator[tuple[float, Callable[[str], None]]]:
    """Tells the worker, in a job. Gives how long one wait may be, and what to call if the job stays queued."""
    run = running.find_run()
    if run is None or run.executor.host is None:
        yield _LONGEST_BLOCK, lambda _: None
    else:
        with run.executor.host.result_waits.awaiting(run) as still_queued:
            yield _LONGEST_BLOCK_IN_JOB, still_queued


class Handle(Generic[R_co]):
    """Comes from `enqueue` or `app.handle(jid)`. If `duplicate`, this is the job that kept yours out."""

    __slots__ = ("_client", "_own_jid", "_uncommitted", "_untracked", "duplicate", "jid")

    def __init__(self, client: Client, jid: str, untracked: str | None = None, own_jid: str | None = None) -> None:
        self._client = client
        self._untracked = untracked
        self._own_jid = own_jid
        self._uncommitted: Uncommitted | None = None
        self.jid = jid
        self.duplicate = False

    def __repr__(self) -> str:
        return f"Handle(jid={self.jid!r}, duplicate={self.duplicate})"

    def _check_tracked(self) -> None:
        if self._untracked:
            raise ConfigError(f"{self._untracked} keeps no status or result. Add result_ttl=SECONDS to its @app.job.")

    def _report(self) -> Report:
        self._check_tracked()
        if self._uncommitted is not None and self._uncommitted.is_cancelled:
            return Report("cancelled", "The job", b"it was cancelled before its transaction was committed")
        return self._client.read_status(self.jid)

    def status(self) -> Status:
        return self._report().status

    @overload
    def result(self: "Handle[Coroutine[Any, Any, T]]", timeout: Duration | None = None) -> T: ...
    @overload
    def result(self, timeout: Duration | None = None) -> R_co: ...
    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the job to end. Raises JobFailed if it has no result, and ResultTimeout if time runs out."""
        began, deadline = time.monotonic(), deadline_after(timeout)
        with waiting() as (block, still_queued), contextlib.closing(Wait(self._client, f"job:{self.jid}")) as wait:
            report = first_answer(self._report, self._client, deadline)
            while report.status != "succeeded":
                left = self._time_left(report, deadline)
                running.raise_if_interrupted()
                try:
                    if wait.needs_noting and (self._client.captured or time.monotonic() - began >= block):
                        wait.note()  # Not sooner, as most waits are short. The batch's wait in a circle raises.
                    self._client.wait_for_end(self.jid, began, min(left, block))
                    report = self._report()
                except Unavailable:  # The job outlasts a restart or a failover, and so does the wait.
                    time.sleep(min(left, _PAUSE_WHILE_AWAY))
                else:
                    if report.status == "queued" and left > block:
                        still_queued(f"{report.name} jid={self.jid}")
        return self._value(report)

    @overload
    async def aresult(self: "Handle[Coroutine[Any, Any, T]]", timeout: Duration | None = None) -> T: ...
    @overload
    async def aresult(self, timeout: Duration | None = None) -> R_co: ...
    async def aresult(self, timeout: Duration | None = None) -> Any:
        """Like `result`, but leaves the event loop free, and holds no thread or connection while it waits."""
        began, deadline = time.monotonic(), deadline_after(timeout)
        self._check_tracked()
        if self._client.captured:
            # There the wait runs the jobs: one at a time, and away from this loop, as they may start their own.
            async with _capture_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                return await asyncio.to_thread(self.result, timeout)
        with waiting() as (block, still_queued):
            report = None
            while report is None:
                try:
                    report = await self._client.aread_status(self.jid)
                except Unavailable as error:
                    await asyncio.sleep(_pause_for(error, self._client, deadline))
            wait = Wait(self._client, f"job:{self.jid}")
            try:
                while report.status != "succeeded":
                    left = self._time_left(report, deadline)
                    with contextlib.suppress(Unavailable):
                        if wait.needs_noting and time.monotonic() - began >= block:
                            await asyncio.to_thread(wait.note)
                        report = await self._client.multiplexer.watch(self.jid, began, min(left, block))
                        if report.status == "queued" and left > block:
                            still_queued(f"{report.name} jid={self.jid}")
            finally:
                if wait.is_noted:
                    await asyncio.to_thread(wait.close)
        return self._value(report)

    def _time_left(self, report: Report, deadline: float) -> float:
        """Raises if a job that has not succeeded is not to be waited for any longer."""
        if report.status == "unknown":
            raise JobFailed(
                f"Nothing is known of jid={self.jid}. Its job has no result_ttl, or that has passed, or it has not "
                "been enqueued, like a chain's later step."
            )
        if report.status in ("dead", "cancelled", "expired"):
            raise report.failure(f"{report.name} jid={self.jid} is {report.status}: {report.value.decode()}")
        left = deadline - time.monotonic()
        if left <= 0:
            raise ResultTimeout(f"{report.name} jid={self.jid} is still {report.status}.")
        return left

    def _value(self, report: Report) -> Any:
        job = self._client.registry.find(report.name)
        return (job.arguments.result if job else PLAIN).decode(report.value)

    def cancel(self, *, running: bool = False) -> bool:
        """True if the job was waiting and now never will run or, with `running`, if it is being stopped.

        This searches the backlog, unless the job has a `result_ttl`, a jid of yours or a batch.
        """
        return self._client.cancel(self.jid, running, may_search=self.jid != self._own_jid)


counterparts.explain(
    Handle,
    {
        "get wait get_result": "handle.result(timeout=...)",
        "id task_id": "handle.jid",
        "state ready successful failed get_status": "handle.status()",
        "revoke": "handle.cancel()",
    },
)
