"""Putting new jobs into Redis."""

from collections.abc import Container, Iterator, Sequence

import msgspec

from forkfetch.encoding.failures import Failure
from forkfetch.encoding.payloads import Lock, Payload, encode
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import Demoted, StoreError, Unavailable
from forkfetch.store.scripts import Script

_PUSH = Script("jobs/push")
_ENQUEUE = Script("jobs/enqueue")
_ScriptCall = tuple[Script, object, list[bytes]]

MAX_CHUNK = 1000
CHUNK_BYTES = 1024 * 1024
REJECTED = Failure("DuplicateJob", "another job holds its unique lock")


class EnqueueOptions(msgspec.Struct, omit_defaults=True, gc=False):
    """What Lua must know about a job that is more than a push. `cron` and `tick` claim a tick with it."""

    queue: str
    jid: str
    name: str
    delay: float | None = None
    at: float | None = None
    lock: Lock | None = None
    result_ttl: float | None = None
    cron: str | None = None
    tick: int | None = None


class PreparedJob(msgspec.Struct, gc=False):
    text: bytes
    queue: str
    jid: str
    options: EnqueueOptions | None = None


def enqueue(connection: Connection, jobs: Sequence[PreparedJob]) -> list[bytes]:
    """Enqueue up to MAX_CHUNK jobs of one definition and one set of options, in one step.

    Gives for each the jid that holds its lock, or b"" if it is in. It stops after a duplicate that is to raise.
    """
    script, request, parts = _script_call(jobs)
    reply = connection.run(script, request, *parts)
    return [b""] * len(jobs) if script is _PUSH else list(reply)


def enqueue_each(connection: Connection, jobs: Sequence[PreparedJob], outcomes: dict[int, bytes | StoreError]) -> None:
    """Enqueue up to MAX_CHUNK unrelated jobs in order, in one round trip, so that none can fail another.

    Each job's holder, b"" or refusal goes into `outcomes` by its position. What this raises applies to the jobs that
    have none. Called again after Demoted, it sends only those.
    """
    while steps := _steps(jobs, outcomes):
        if len(steps) == 1:
            outcomes.update(zip(steps[0], enqueue(connection, [jobs[at] for at in steps[0]]), strict=True))
            return
        calls = [_script_call([jobs[at] for at in step]) for step in steps]
        replies = connection.try_each(_commands(connection, calls))
        for step, (script, _, _), reply in zip(steps, calls, replies, strict=True):
            if not isinstance(reply, StoreError):
                outcomes.update(dict.fromkeys(step, b"" if script is _PUSH else reply[0]))
            elif not isinstance(reply, Demoted) and not str(reply).startswith("NOSCRIPT"):  # Those wrote nothing.
                reply.args = (script.locate(str(reply)),)
                outcomes.update(dict.fromkeys(step, reply))
        if away := [reply for reply in replies if isinstance(reply, Unavailable)]:
            connection.failed(away[0])
            if demoted := next((reply for reply in away if isinstance(reply, Demoted)), None):
                raise demoted


def _script_call(jobs: Sequence[PreparedJob]) -> _ScriptCall:
    if jobs[0].options is None:
        return _PUSH, {"queue": jobs[0].queue}, [job.text for job in jobs]
    parts: list[bytes] = []
    for job in jobs:
        lock = job.options and job.options.lock
        rejected = REJECTED.written_into(Payload(job.text)) if lock and lock.on_conflict == "reject" else b""
        parts += job.text, rejected
    return _ENQUEUE, {"jobs": [job.options for job in jobs], "rejection": str(REJECTED)}, parts


def _steps(jobs: Sequence[PreparedJob], settled: Container[int]) -> list[list[int]]:
    """The positions of the jobs of each script call. Only plain jobs for one queue share one, as they fail as one."""
    steps: list[list[int]] = []
    open_queue = None
    for at, job in enumerate(jobs):
        if at not in settled:
            if job.options is not None or job.queue != open_queue:
                steps.append([])
            steps[-1].append(at)
            open_queue = job.queue if job.options is None else None
    return steps


def _commands(connection: Connection, calls: Sequence[_ScriptCall]) -> Iterator[tuple[bytes, ...]]:
    """Each script goes whole the first time. If Redis lacked one, the jobs that were sent again would be overtaken."""
    loaded: set[Script] = set()
    for script, request, parts in calls:
        rendered = script.rendered_for(connection.keys)
        yield *(rendered.by_hash if script in loaded else rendered.by_source), encode(request), *parts
        loaded.add(script)
