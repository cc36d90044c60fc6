"""A backend for Django 6's django.tasks. Every task of a backend travels as one job, `django.tasks.ALIAS`."""

import contextlib
import inspect
import json
import os
import socket
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import msgspec
from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, signals, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json

from forkfetch.api.client import Using
from forkfetch.api.context import JobContext, current_job
from forkfetch.api.definition import Definition
from forkfetch.api.values import queue_name
from forkfetch.django import app
from forkfetch.django.history import Call, Event, Raised, Returned, Started, decode_event, task_result
from forkfetch.django.settings import as_keywords
from forkfetch.encoding.failures import Failure
from forkfetch.encoding.payloads import encode
from forkfetch.errors import Discard, EnqueueError, Requeue
from forkfetch.runtime.logs import log
from forkfetch.store import notes
from forkfetch.store.connection.errors import StoreError
from forkfetch.store.enqueue import PreparedJob
from forkfetch.store.status import Record

__all__ = ["ForkfetchBackend"]

P = ParamSpec("P")
R = TypeVar("R")

_PREFIX = "django.tasks."
_OPTIONS = ("retries", "backoff", "timeout", "result_ttl")
_DEFAULTS: dict[str, Any] = {"retries": 0, "result_ttl": 24 * 3600}  # Django's tasks do not expect retries.
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


def _as_json(value: object) -> Any:
    """By Django's rules, which turn tuples, bytes, choices and a dict's keys into what JSON has."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))


@contextlib.contextmanager
def _before_enqueue() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise EnqueueError(f"Nothing was enqueued. {error}") from None


class ForkfetchBackend(BaseTaskBackend):
    """OPTIONS takes RETRIES (0), BACKOFF, TIMEOUT and RESULT_TTL (a day), which mean what they do in `@app.job`."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True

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
            self._definition = Definition(_run, name=_PREFIX + alias, queue=queues[0], **options)
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"In {where}, {error}") from None
        app._registry.jobs[self._definition.name] = self._definition
        app._registry.extra_queues.update(queues)

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        call, job = self._prepare(task, args, kwargs)
        with _before_enqueue():
            app._client.pool.use(notes.add, job.jid, encode(call))  # First, so that no result is ever without it.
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
        record = app._client.read_status(jid)  # Before the notes, which are written before the status they explain.
        return self._result(result_id, record, app._client.pool.use(notes.read, jid))

    async def aget_result(self, result_id: str) -> "TaskResult[..., Any]":
        if type(self).get_result is not ForkfetchBackend.get_result:
            return await super().aget_result(result_id)
        jid = str(result_id).strip()
        record = await app._client.aread_status(jid)
        history = await app._client.aread_notes(jid)
        return await sync_to_async(self._result)(result_id, record, history)  # It may import the task's module.

    def _prepare(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, PreparedJob]:
        self.validate_task(task)
        queue, after = queue_name(task.queue_name), task.run_after
        call = Call(task.module_path, _as_json(args), _as_json(kwargs), self.alias, queue, timezone.now(), after)
        if after is not None and timezone.is_naive(after):  # USE_TZ is off.
            after = timezone.make_aware(after, timezone.get_default_timezone())
        options = Using(queue, at=None if after is None else after.timestamp())
        return call, app._client.prepare(self._definition, options, (call,), {})

    def _result(self, result_id: str, record: Record, history: list[bytes]) -> "TaskResult[..., Any]":
        jid, events = str(result_id).strip(), [decode_event(note) for note in history]
        call = next((event for event in events if isinstance(event, Call)), None)
        if call is None or record.name != self._definition.name:
            raise TaskResultDoesNotExist(result_id)
        state = _STATUSES.get(record.status, TaskResultStatus.READY)
        if state == TaskResultStatus.FAILED and not isinstance(events[-1], Raised):  # It crashed, or was cancelled.
            events.append(Raised(events[-1].at, "forkfetch.JobFailed", record.value.decode()))
        value = msgspec.json.decode(record.value) if state == TaskResultStatus.SUCCESSFUL else None
        return task_result(call.task(), jid, call, events, state, value)


def _note(job: JobContext, call: Call, event: Event, known: Sequence[Event] = ()) -> list[Event]:
    """The task's history, with this event. A Redis that is away must not fail the task."""
    try:
        events = [decode_event(note) for note in app._client.pool.use(notes.add, job.jid, encode(event))]
        if not any(isinstance(each, Call) for each in events):  # It is back from the dead set, and its result expired.
            app._client.pool.use(notes.add, job.jid, encode(call))
    except StoreError as error:
        log.warning("The result of %s will lack a detail: %s", call.path, error)
        return [*known, event]
    return events


def _run(call: Call) -> Any:
    job, task = current_job(), call.task()
    events = _note(job, call, Started(timezone.now(), f"{socket.gethostname()}:{os.getpid()}"))
    running = task_result(task, job.jid, call, events, TaskResultStatus.RUNNING)
    signals.task_started.send_robust(type(task.get_backend()), task_result=running)

    @contextlib.contextmanager
    def noting_errors() -> Iterator[None]:
        try:
            yield
        except (Discard, Requeue):
            raise
        except BaseException as error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            _note(job, call, Raised(timezone.now(), path, Failure.of(error).traceback or ""))
            raise

    def finish(value: object) -> Any:
        value = _as_json(value)
        history = _note(job, call, Returned(timezone.now()), events)
        result = task_result(task, job.jid, call, history, TaskResultStatus.SUCCESSFUL, value)
        signals.task_finished.send_robust(type(task.get_backend()), task_result=result)
        return value

    async def finish_later(awaitable: Awaitable[object]) -> Any:
        with noting_errors():
            return await sync_to_async(finish)(await awaitable)  # Receivers may use the database.

    context = (TaskContext(task_result=running),) if task.takes_context else ()
    with noting_errors():
        value = task.func(*context, *running.args, **running.kwargs)
        return finish_later(value) if inspect.isawaitable(value) else finish(value)


@app.on_dead
def _announce_failure(job: JobContext, error: BaseException) -> None:
    if job.name.startswith(_PREFIX):
        backend = task_backends[job.name.removeprefix(_PREFIX)]
        signals.task_finished.send_robust(type(backend), task_result=backend.get_result(job.jid))
