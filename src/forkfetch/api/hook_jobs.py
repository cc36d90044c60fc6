"""The hook job, which calls the on_finish hooks. Redis enqueues it in the step that ends a job that has hooks."""

import contextlib
import inspect
from typing import Any

from forkfetch.api.batch import batch_of
from forkfetch.api.context import JobContext, current_job
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.errors import Discard, Requeue, Retry
from forkfetch.protocol import finish_hooks
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.payloads import Payload, Unreadable, readable

_FAILURES = (Exception, Discard, Requeue, Retry)
_PAUSE_FOR_HOOKS = 1


def _arguments(registry: JobRegistry, job: Payload) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As the job would have got them or, where that is why it died, as plain JSON."""
    with contextlib.suppress(Exception):
        return registry.jobs[job.name].arguments.decode_parts(*job.argument_texts(registry.payload_limits))
    with contextlib.suppress(Unreadable):
        return job.plain_arguments(registry.payload_limits)
    return (), {}


def _hooks_and_job(name: str, jid: str, was_announced: bool) -> tuple[list[Hook], JobContext]:
    """The hook job's own context becomes that of the job, for `current_job()` in a hook too."""
    context = current_job()
    assert context._run is not None
    executor = context._run.executor
    client = executor.client
    if not executor.registry.on_finish and client.pool.read(finish_hooks.are_elsewhere, name):
        raise Requeue(_PAUSE_FOR_HOOKS)  # In a deploy, another master has the hooks that this one lacks.
    job = readable(context._run.job.object_text("ended_job"))
    context.name, context.jid = name, jid
    context.args, context.kwargs = ((), {}) if job is None else _arguments(executor.registry, job)
    if job is not None:
        context.attempt, context.meta, context._batch = job.attempt, job.meta, batch_of(client, job)
    definition = executor.registry.jobs.get(name)
    announce = None if was_announced or definition is None else definition.announce_ending
    return [*executor.registry.on_finish, *([announce] if announce else [])], context


def _call_hooks(name: str, jid: str, outcome: str, was_announced: bool) -> None:
    """If a hook raises, the other hooks still run, and then the hook job is retried."""
    (hooks, job), errors = _hooks_and_job(name, jid, was_announced), []
    for hook in hooks:
        try:
            assert job._run is not None
            job._run.awaited(hook(job, outcome))
        except _FAILURES as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def _await_hooks(name: str, jid: str, outcome: str, was_announced: bool) -> None:
    (hooks, job), errors = _hooks_and_job(name, jid, was_announced), []
    for hook in hooks:
        try:
            await hook(job, outcome)
        except _FAILURES as error:
            errors.append(error)
    if errors:
        raise errors[0]


def definition_for(registry: JobRegistry) -> Definition:
    """It is an async job if all the hooks are, so that it takes no thread."""
    hooks = [*registry.on_finish, *(job.announce_ending for job in registry.jobs.values() if job.announce_ending)]
    is_async = hooks and all(map(inspect.iscoroutinefunction, hooks))
    return Definition(_await_hooks if is_async else _call_hooks, name=HOOK_JOB)
