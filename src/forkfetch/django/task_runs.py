"""Running a task of django.tasks, with its notes and its signals. An async one never blocks the loop for either."""

import inspect
import os
import socket
import sys
from collections.abc import Awaitable, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.dispatch import Signal
from django.tasks import TaskContext, TaskResult, TaskResultStatus, signals
from django.utils import timezone

from forkfetch.api.context import current_job
from forkfetch.django import app
from forkfetch.django.history import Call, Event, Raised, Returned, Started, as_json, decode_event, task_result
from forkfetch.errors import Discard, Requeue
from forkfetch.logs.logger import log
from forkfetch.protocol import notes
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.payloads import encode
from forkfetch.redis.errors import StoreError

_NOT_ERRORS = (Discard, Requeue, GeneratorExit)


def send(signal: Signal, result: "TaskResult[..., Any]") -> None:
    signal.send_robust(type(result.task.get_backend()), task_result=result)


async def _asend(signal: Signal, result: "TaskResult[..., Any]") -> None:
    """Receivers may use the database. Django's own only log, which is not worth a thread for each task."""
    plain, awaited = signal._live_receivers(type(result.task.get_backend()))
    if awaited or any(getattr(receiver, "__module__", None) != signals.__name__ for receiver in plain):
        await sync_to_async(send)(signal, result)
    else:
        send(signal, result)


def _started() -> Started:
    return Started(timezone.now(), f"{socket.gethostname()}:{os.getpid()}")


def _raised(error: BaseException) -> Raised:
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    return Raised(timezone.now(), path, Failure.of(error).traceback or "")


def _lacks_call(events: Sequence[Event]) -> bool:
    """As when it is back from the dead set, and its result has expired."""
    return not any(isinstance(each, Call) for each in events)


class _History:
    """That of the running task. A Redis that is away must not fail it."""

    def __init__(self, call: Call) -> None:
        self.call, self._jid = call, current_job().jid
        self._events: list[Event] = []

    def note(self, event: Event) -> None:
        try:
            self._events = [decode_event(note) for note in app._client.write(notes.add, self._jid, encode(event))]
            if _lacks_call(self._events):
                app._client.write(notes.add, self._jid, encode(self.call))
        except StoreError as error:
            self._keep(event, error)

    async def anote(self, event: Event) -> None:
        try:
            self._events = [decode_event(note) for note in await app._client.aadd_note(self._jid, encode(event))]
            if _lacks_call(self._events):
                await app._client.aadd_note(self._jid, encode(self.call))
        except StoreError as error:
            self._keep(event, error)

    def result(self, task: Any, state: TaskResultStatus, value: Any = None) -> "TaskResult[..., Any]":
        return task_result(task, self._jid, self.call, self._events, state, value)

    def _keep(self, event: Event, error: StoreError) -> None:
        log.warning("The result of %s will lack a detail: %s", self.call.path, error)
        if event not in self._events:
            self._events.append(event)


def _call(running: "TaskResult[..., Any]") -> Any:
    context = (TaskContext(task_result=running),) if running.task.takes_context else ()
    return running.task.func(*context, *running.args, **running.kwargs)


async def _finish(history: _History, running: "TaskResult[..., Any]", awaitable: Awaitable[object]) -> Any:
    try:
        value = as_json(await awaitable)
        await history.anote(Returned(timezone.now()))
        await _asend(signals.task_finished, history.result(running.task, TaskResultStatus.SUCCESSFUL, value))
    except BaseException as error:
        if not isinstance(error, _NOT_ERRORS):
            await history.anote(_raised(error))
        raise
    return value


def run(call: Call) -> Any:
    history, task = _History(call), call.task()
    history.note(_started())
    running = history.result(task, TaskResultStatus.RUNNING)
    send(signals.task_started, running)
    try:
        value = _call(running)
        if inspect.isawaitable(value):
            return _finish(history, running, value)
        value = as_json(value)
        history.note(Returned(timezone.now()))
        send(signals.task_finished, history.result(task, TaskResultStatus.SUCCESSFUL, value))
    except BaseException as error:
        if not isinstance(error, _NOT_ERRORS):
            history.note(_raised(error))
        raise
    return value


async def _acall(running: "TaskResult[..., Any]") -> Any:
    if inspect.iscoroutinefunction(running.task.func):
        return await _call(running)
    value = await sync_to_async(_call)(running)  # A deploy has made it plain since it was enqueued.
    return await value if inspect.isawaitable(value) else value


async def arun(call: Call) -> Any:
    module, _, name = call.path.rpartition(".")
    is_imported = hasattr(sys.modules.get(module), name)  # An import may be slow, or query.
    history, task = _History(call), call.task() if is_imported else await sync_to_async(call.task)()
    await history.anote(_started())
    running = history.result(task, TaskResultStatus.RUNNING)
    await _asend(signals.task_started, running)
    return await _finish(history, running, _acall(running))
