"""A backend for Django 6's django.tasks. Every task of a backend travels as the job `django.tasks.ALIAS`."""

import contextlib
import inspect
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import msgspec
from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskResult, TaskResultStatus, signals, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone

from forkfetch.api.context import JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.values import queue_name
from forkfetch.django import app, task_runs
from forkfetch.django.history import Call, Event, Raised, as_json, decode_event, task_result
from forkfetch.django.settings import as_keywords
from forkfetch.errors import EnqueueError
from forkfetch.logs.logger import log
from forkfetch.producer.client import Using
from forkfetch.protocol import notes
from forkfetch.protocol.enqueue import PreparedJob
from forkfetch.protocol.payloads import encode
from forkfetch.protocol.status import Report
from forkfetch.redis.errors import StoreError

__all__ = ["ForkfetchBackend"]

P = ParamSpec("P")
R = TypeVar("R")

_PREFIX = "django.tasks."
_OPTIONS = ("retries", "backoff", "timeout", "result_ttl", "retry_on", "expires")
_DEFAULTS: dict[str, Any] = {"retries": 0, "result_ttl": 24 * 3600}  # Django's tasks do not expect retries.
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
    "expired": TaskResultStatus.FAILED,
}
_CANCELLATION = "forkfetch.errors.JobCancelled"


@contextlib.contextmanager
def _before_enqueue() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise EnqueueError(f"Nothing was enqueued. {error}") from None


class ForkfetchBackend(BaseTaskBackend):
    """OPTIONS takes RETRIES (0), BACKOFF, RETRY_ON, TIMEOUT, EXPIRES and RESULT_TTL (a day), as in `@app.job`."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        where = f"TASKS[{alias!r}]"
        options = _DEFAULTS | as_keywords(self.options, _OPTIONS, f"{where}['OPTIONS']")
        try:
            if isinstance(params.get("QUEUES"), str):
                raise TypeError("QUEUES must be a list of names.")
            if options["result_ttl"] is None:
                raise ValueError("result_ttl must be a number of seconds, as every task has a result.")
            queues = sorted(map(queue_name, self.queues)) or ["default"]
            self._definition = Definition(task_runs.run, name=_PREFIX + alias, queue=queues[0], **options)
            self._async_form = self._definition.add_async_form(task_runs.arun)
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"In {where}, {error}") from None
        self._register()
        app._registry.extra_queues.update(queues)

    def _register(self) -> None:
        """Beside on_finish hooks that are all async, a plain one would put every hook job on a thread."""
        hooks = app._registry.on_finish
        is_async = hooks and all(map(inspect.iscoroutinefunction, hooks))
        announce = sync_to_async(self._announce_ending) if is_async else self._announce_ending
        self._definition.announce_ending = self._async_form.announce_ending = announce
        app._registry.jobs[self._definition.name] = self._definition

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        call, job = self._prepare(task, args, kwargs)
        with _before_enqueue():
            app._client.write(notes.add, job.jid, encode(call))  # First, so that no result is ever without it.
        app._client.submit([job])
        result = task_result(task, job.jid, call, [call], TaskResultStatus.READY)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        if type(self).enqueue is not ForkfetchBackend.enqueue:  # Django promises a subclass that its own is called.
            return await super().aenqueue(task, list(args), dict(kwargs))
        if app._registry.on_enqueue:  # Hooks may use the database.
            call, job = await sync_to_async(self._prepare)(task, args, kwargs)
        else:
            call, job = self._prepare(task, args, kwargs)
        with _before_enqueue():
            await app._client.aadd_note(job.jid, encode(call))
        await app._client.asubmit(job)
        result = task_result(task, job.jid, call, [call], TaskResultStatus.READY)
        await signals.task_enqueued.asend(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        jid = str(result_id).strip()
        report = app._client.read_status(jid)  # Before the notes, which are written before the status they explain.
        return self._result(result_id, report, app._client.pool.read(notes.read, jid))

    async def aget_result(self, result_id: str) -> "TaskResult[..., Any]":
        if type(self).get_result is not ForkfetchBackend.get_result:
            return await super().aget_result(result_id)
        jid = str(result_id).strip()
        report = await app._client.aread_status(jid)
        history = await app._client.aread_notes(jid)
        return await sync_to_async(self._result)(result_id, report, history)  # It may import the task's module.

    def _prepare(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, PreparedJob]:
        self.validate_task(task)
        queue, after = queue_name(task.queue_name), task.run_after
        call = Call(task.module_path, as_json(args), as_json(kwargs), self.alias, queue, timezone.now(), after)
        call.priority = int(task.priority)
        if after is not None and timezone.is_naive(after):  # USE_TZ is off.
            after = timezone.make_aware(after, timezone.get_default_timezone())
        options = Using(queue, at=None if after is None else after.timestamp(), priority=call.priority or None)
        definition = self._async_form if inspect.iscoroutinefunction(task.func) else self._definition
        job = app._client.prepare(definition, options, (call,), {})
        assert job.options is not None  # Every task keeps a result.
        job.options.has_notes = True
        return call, job

    def _result(self, result_id: str, report: Report, history: list[bytes]) -> "TaskResult[..., Any]":
        jid, events = str(result_id).strip(), [decode_event(note) for note in history]
        call = next((event for event in events if isinstance(event, Call)), None)
        if call is None or report.name != self._definition.name:
            raise TaskResultDoesNotExist(result_id)
        state = _STATUSES.get(report.status, TaskResultStatus.READY)
        if state == TaskResultStatus.FAILED and not _explains(events[-1], report):
            events.append(Raised(events[-1].at, "forkfetch.JobFailed", report.value.decode()))
        value = msgspec.json.decode(report.value) if state == TaskResultStatus.SUCCESSFUL else None
        return task_result(call.task(), jid, call, events, state, value)

    def _announce_ending(self, job: JobContext, outcome: str) -> None:
        """From a hook job, for an ending that no run of the task could announce."""
        if (result := self._failure_of(job, outcome)) is None:
            log.warning("No task_finished is sent for jid=%s: its result is gone, and its call is unreadable.", job.jid)
        else:
            _send_failure(result, app._client.read_status(job.jid).failure(result.errors[-1].traceback))

    def _failure_of(self, job: JobContext, outcome: str) -> "TaskResult[..., Any] | None":
        """By now the result may have expired, or tell of a retry by hand."""
        with contextlib.suppress(TaskResultDoesNotExist):
            if (result := self.get_result(job.jid)).status == TaskResultStatus.FAILED:
                return result
        if not (job.args and isinstance(call := job.args[0], Call)):
            return None
        reason = Raised(timezone.now(), "forkfetch.JobFailed", f"it ended as {outcome}, and the details are gone")
        return task_result(call.task(), job.jid, call, [call, reason], TaskResultStatus.FAILED)


def _explains(last: Event, report: Report) -> bool:
    """Not after a crash, nor when a task is cancelled or deleted while it waits for a retry."""
    return isinstance(last, Raised) and (report.status == "dead" or last.exception_class_path == _CANCELLATION)


def _send_failure(result: "TaskResult[..., Any]", error: BaseException) -> None:
    try:
        raise error
    except BaseException:  # Django's own receiver logs the exception that is being handled.
        task_runs.send(signals.task_finished, result)


async def _announce_async_failure(backend: BaseTaskBackend, jid: str, error: BaseException) -> None:
    await sync_to_async(_send_failure)(await backend.aget_result(jid), error)


@app.on_dead
def _announce_failure(job: JobContext, error: BaseException) -> Awaitable[None] | None:
    if job.name.startswith(_PREFIX):
        backend = task_backends[job.name.removeprefix(_PREFIX)]
        if job._run and job._run.definition and job._run.definition.is_async:
            return _announce_async_failure(backend, job.jid, error)
        task_runs.send(signals.task_finished, backend.get_result(job.jid))
    return None
