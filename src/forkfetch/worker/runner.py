"""Calling users' code: middleware, hooks, and coroutines on one lasting event loop. It needs no Redis."""

import asyncio
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from forkfetch.api import context
from forkfetch.api.context import Host, JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.encoding.payloads import NO_ARGS, Payload
from forkfetch.errors import Discard, JobTimeout, Requeue, Retry, UnknownJob

# asyncio's own clean-up, in task groups, locks and wait_for, runs only for a CancelledError.
_CancellingTimeout = type("JobTimeout", (JobTimeout, asyncio.CancelledError), {"__module__": JobTimeout.__module__})


def _ungrouped(error: BaseException) -> BaseException:
    """A task group wraps whatever is raised in it, which would turn a Discard into a failure."""
    inner = error
    while sys.version_info >= (3, 11) and isinstance(inner, BaseExceptionGroup) and len(inner.exceptions) == 1:  # noqa: F821
        inner = inner.exceptions[0]
    return inner if isinstance(inner, Retry | Requeue | Discard | JobTimeout) else error


class Runner:
    def __init__(self, registry: JobRegistry, host: Host | None = None) -> None:
        self.registry = registry
        self.host = host
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._in_loop = False
        self._pending_timeout: BaseException | None = None

    def describe(self, job: Payload, queue: str) -> JobContext:
        """The job with its arguments as plain JSON. Raises Unreadable if it can never run."""
        args, kwargs = job.arguments(self.registry.payload_limits)
        return JobContext(
            jid=job.jid, name=job.name, queue=queue, args=tuple(args), kwargs=kwargs,
            attempt=job.attempt, meta=job.meta, _host=self.host,
        )  # fmt: skip

    def look_up(self, job: Payload, described: JobContext) -> Definition:
        """The job's definition. The arguments in `described` become what its annotations say."""
        definition = self.registry.jobs.get(job.name)
        if definition is None:
            raise UnknownJob(
                f"This worker has no job named {job.name[:200]!r}. "
                "Import its module from the app's, or list it in App(include=[...])."
            )
        texts = job.fields.get("args", NO_ARGS), job.object_text("kwargs")
        described.args, described.kwargs = definition.arguments.decode(*texts)
        return definition

    def perform(self, definition: Definition, job: JobContext) -> Any:
        """Run the job inside its middleware, and return the job's own result. Call it in a context of its own."""
        context.active.set(job)
        result = None

        def call_job() -> Any:
            nonlocal result
            result = self.call(definition.function, *job.args, **job.kwargs)
            return result

        call_next: Callable[[], Any] = call_job
        for middleware in reversed(self.registry.middleware):
            call_next = functools.partial(middleware, job, call_next)
        call_next()
        return result

    def call(self, function: Hook, /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return self.wait(result) if inspect.isawaitable(result) else result

    def interrupt(self, timeout: JobTimeout) -> None:
        """From a signal handler: raise in the job, and never in the event loop's own code."""
        if self._loop is None or not self._in_loop:
            raise timeout
        if self._task is not None and asyncio.current_task(self._loop) is self._task:
            raise timeout
        self._pending_timeout = _CancellingTimeout(*timeout.args)
        self._loop.call_soon_threadsafe(self._cancel_for_timeout)

    def _cancel_for_timeout(self) -> None:
        if self._pending_timeout is not None and self._task is not None:  # Else that job has ended.
            self._task.cancel()

    def close(self) -> None:
        if self._loop is not None and not self._loop.is_closed():
            tasks = asyncio.all_tasks(self._loop)
            for task in tasks:
                task.cancel()
            if tasks:
                self._loop.run_until_complete(asyncio.wait(tasks, timeout=1))
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
            self._loop.close()

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        if self._loop is None or self._loop.is_closed():  # A plain job may close the loop that it finds.
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)  # A job that calls asyncio.run() unsets it.
        self._pending_timeout, self._in_loop = None, True
        self._task = task = self._loop.create_task(self._outcome(awaitable))
        try:
            result, error = self._loop.run_until_complete(task)
        except asyncio.CancelledError as cancelled:  # Before its first step.
            result, error = None, self._pending_timeout or cancelled
        finally:
            self._task = None
            if not task.done():  # Another task stopped the loop. This one must not run on inside the next job.
                task.cancel()
                with contextlib.suppress(BaseException):
                    self._loop.run_until_complete(task)
            self._in_loop = False
        if error is not None:
            raise _ungrouped(error)
        return result

    async def _outcome(self, awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
        try:
            return await self._delivering_timeout(awaitable), None
        except BaseException as error:  # asyncio would let SystemExit tear through the loop.
            return None, error

    @types.coroutine
    def _delivering_timeout(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await, but where our own cancellation arrives the job sees JobTimeout."""
        steps = awaitable.__await__()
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
