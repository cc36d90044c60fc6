"""Awaiting jobs and hooks, on one event loop that lasts as long as its worker."""

import asyncio
import contextlib
import contextvars
import importlib
import inspect
import os
import select
import sys
import time
import types
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any

from forkfetch.errors import Discard, Interruption, JobCancelled, JobTimeout, Requeue, Retry

# asyncio's own clean-up, in task groups, locks and wait_for, runs only for a CancelledError.
_AS_CANCELLATION: dict[type, type[Interruption]] = {
    kind: type(kind.__name__, (kind, asyncio.CancelledError), {"__module__": kind.__module__})
    for kind in (JobTimeout, JobCancelled)
}
_SCHEDULERS = ("asyncio.", __name__, "forkfetch.worker.concurrent.")
_MOST_POSTPONED = 25  # A job that is found in asyncio's code so often is blocked there.
_CATCH_UP_EVERY = 0.01  # In a stream of short jobs, so that they do not each pay for it.
_TURNS_TO_CATCH_UP = 10  # A client takes several to read a server's last words, see the end, and tell its pool.


def as_cancellation(interruption: Interruption) -> Interruption:
    return _AS_CANCELLATION[type(interruption)](*interruption.args)


def schedules_tasks(frame: types.FrameType | None) -> bool:
    """An exception in there can lose a task's wake-up, and the task would then wait for good."""
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(_SCHEDULERS)


def _ungrouped(error: BaseException) -> BaseException:
    """A task group wraps whatever is raised in it, which would turn a Discard into a failure."""
    inner = error
    while sys.version_info >= (3, 11) and isinstance(inner, BaseExceptionGroup) and len(inner.exceptions) == 1:  # noqa: F821
        inner = inner.exceptions[0]
    return inner if isinstance(inner, Retry | Requeue | Discard | Interruption) else error


def jobs_error(error: BaseException, timeout: BaseException | None) -> BaseException:
    """From what its task has ended with. `timeout` is the one that it was cancelled for, if any."""
    if timeout is not None and type(error) is asyncio.CancelledError:  # asgiref swaps it for one of its own.
        error = timeout.with_traceback(error.__traceback__)
    return _ungrouped(error)


def _readable(descriptors: Sequence[int], seconds: float | None) -> list[int]:
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiting.poll(None if seconds is None else 1000 * seconds)]


async def _after_catching_up(awaitable: Awaitable[Any]) -> Any:
    """Or the job would take from a pool a connection that was closed while the loop stood still."""
    for _ in range(_TURNS_TO_CATCH_UP):
        await asyncio.sleep(0)
    return await awaitable


class EventLoop:
    def __init__(self, module: str = "asyncio") -> None:
        self._module = module
        self._caught_up_at = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._in_loop = False
        self._postponed = 0
        self._pending_timeout: BaseException | None = None
        self._timeout: BaseException | None = None  # Also once it is delivered.

    def call(self, hook: Callable[[], Any]) -> None:
        """The context variables that an async hook sets stay set, as a plain one's do."""

        async def with_context(awaitable: Awaitable[Any]) -> contextvars.Context:
            await awaitable
            return contextvars.copy_context()

        if inspect.isawaitable(result := hook()):
            for variable, value in self.wait(with_context(result)).items():
                variable.set(value)

    def interrupt(self, timeout: Interruption, frame: types.FrameType | None) -> bool:
        """From a signal handler: raise in the job, and never in the event loop's own code. False to be asked again."""
        if self._loop is None or not self._in_loop:
            raise timeout
        if self._task is not None and asyncio.current_task(self._loop) is self._task:
            if not schedules_tasks(frame) or self._postponed == _MOST_POSTPONED:
                raise timeout
            self._postponed += 1
            return False
        self._pending_timeout = self._timeout = as_cancellation(timeout)
        self._loop.call_soon_threadsafe(self._cancel_for_timeout)
        return True

    def _cancel_for_timeout(self) -> None:
        if self._pending_timeout is not None and self._task is not None:  # Else that job has ended.
            self._task.cancel()

    def tasks(self) -> set[asyncio.Task[Any]]:
        return asyncio.all_tasks(self._loop) if self.is_open else set()

    def cancel(self, tasks: set[asyncio.Task[Any]], seconds: float) -> bool:
        """Whether they ended in that time."""
        for task in tasks:
            task.cancel()
        if tasks and self._loop is not None:
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=seconds))
        return all(task.done() for task in tasks)

    def close(self) -> None:
        if self._loop is not None and not self._loop.is_closed():
            self.cancel(self.tasks(), 1)
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
            self._loop.close()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None or self._loop.is_closed():  # A plain job may close the loop that it finds.
            self._loop = importlib.import_module(self._module).new_event_loop()
        asyncio.set_event_loop(self._loop)  # A job that calls asyncio.run() unsets it.
        return self._loop

    @property
    def is_open(self) -> bool:
        return self._loop is not None and not self._loop.is_closed()

    def idle(self, descriptors: Sequence[int], seconds: float | None = None) -> list[int]:
        """Wait for input on any, and return those that have some. The loop, if there is one, runs meanwhile."""
        if not self.is_open:
            return _readable(descriptors, seconds)
        loop, is_over = self.loop, False

        def end() -> None:
            nonlocal is_over
            if not is_over:  # uvloop would keep a second stop for the next job.
                is_over = True
                loop.stop()

        blocking = list(filter(os.get_blocking, descriptors))
        timer = None if seconds is None else loop.call_later(seconds, end)
        for descriptor in descriptors:
            loop.add_reader(descriptor, end)
        while not is_over:  # A task may stop the loop, and so does one that raises either of these.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        if timer is not None:
            timer.cancel()
        for descriptor in descriptors:
            loop.remove_reader(descriptor)
        for descriptor in blocking:
            os.set_blocking(descriptor, True)  # uvloop has changed that.
        self._caught_up_at = time.monotonic()
        return _readable(descriptors, 0)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        loop = self.loop
        if (now := time.monotonic()) - self._caught_up_at > _CATCH_UP_EVERY:
            awaitable, self._caught_up_at = _after_catching_up(awaitable), now
        self._pending_timeout, self._timeout, self._postponed, self._in_loop = None, None, 0, True
        self._task = task = loop.create_task(self._outcome(awaitable))
        try:
            result, error = loop.run_until_complete(task)
        except asyncio.CancelledError as cancelled:  # Before its first step.
            result, error = None, self._pending_timeout or cancelled
        finally:
            self._task = None
            if not task.done():  # Another task stopped the loop. This one must not run on inside the next job.
                task.cancel()
                with contextlib.suppress(BaseException):
                    loop.run_until_complete(task)
            self._in_loop = False
        if error is not None:
            raise jobs_error(error, self._timeout)
        return result

    async def _outcome(self, awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
        try:
            return await self._delivering_timeout(awaitable), None
        except BaseException as error:  # asyncio would let SystemExit tear through the loop.
            return None, error

    @types.coroutine
    def _delivering_timeout(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await, but where our own cancellation arrives the job sees JobTimeout or JobCancelled."""
        # A generator under @types.coroutine is awaitable, and has no __await__.
        steps = awaitable if inspect.isgenerator(awaitable) else awaitable.__await__()
        try:
            waiting_for = next(steps)
            while True:
                try:
                    yield waiting_for
                except BaseException as error:
                    timeout, self._pending_timeout = self._pending_timeout, None
                    waiting_for = steps.throw(timeout or error)
                else:
                    waiting_for = next(steps)
        except StopIteration as stop:
            return stop.value
