"""Putting new jobs into Redis."""

from collections.abc import Container, Sequence

import msgspec
from msgspec.structs import replace

from forkfetch.protocol.failures import Failure
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.locks import Claim
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.scripts import Script, ScriptCall, pipelined
from forkfetch.redis import Connection
from forkfetch.redis.errors import Demoted, StoreError, Unavailable

_PUSH = Script("scripts/jobs", "push")
_PUSH_WITH_RECORDS = Script("scripts/jobs", "push_with_records")
_ENQUEUE = Script("scripts/jobs", "enqueue")

MAX_CHUNK = 1000
CHUNK_BYTES = 1024 * 1024
REJECTED = Failure("DuplicateJob", "another job holds its unique lock")


class InnerBatch(msgspec.Struct, gc=False):
    id: str
    total: int


class Expiry(msgspec.Struct, frozen=True, omit_defaults=True):
    """`at` in epoch seconds, or so many seconds `after` the job is due."""

    at: float | None = None
    after: float | None = None


class ScheduleTick(msgspec.Struct, gc=False):
    id: str
    version: str


class EnqueueOptions(msgspec.Struct, omit_defaults=True, gc=False):
    """What Lua must know, beyond the header, about a job that is more than a push."""

    queue: str
    jid: str
    name: str
    delay: float | None = None
    at: float | None = None
    result_ttl: float | None = None
    is_named: bool = False  # Its jid is the caller's.
    has_notes: bool = False
    claim: Claim | None = None
    rejection: str | None = None  # Why it is dead, should it be rejected as a duplicate.
    finish_hooks: FinishHooks | None = None
    expiry: Expiry | None = None
    batch: str | None = None  # A member names its batch if that is an inner one.
    inner: InnerBatch | None = None  # The callback that comes before an inner batch's members describes that batch.
    tick: float | None = None  # A tick of the `schedule`, which is claimed with the job.
    schedule: ScheduleTick | None = None


class PreparedJob(msgspec.Struct, gc=False):
    text: bytes
    queue: str
    jid: str
    options: EnqueueOptions | None = None

    @property
    def may_be_duplicate(self) -> bool:
        return self.options is not None and (self.options.is_named or self.options.claim is not None)


def enqueue(connection: Connection, jobs: Sequence[PreparedJob]) -> list[bytes]:
    """Enqueue up to MAX_CHUNK jobs in one step.

    Gives for each the jid that keeps it out, or b"" if it is in. It stops after a duplicate that is to raise,
    and after replacing a few large jobs.
    """
    script, request, parts = _script_call(jobs)
    reply = connection.run(script, request, *parts)
    return list(reply) if script is _ENQUEUE else [b""] * len(jobs)


def enqueue_each(connection: Connection, jobs: Sequence[PreparedJob], outcomes: dict[int, bytes | StoreError]) -> None:
    """Enqueue up to MAX_CHUNK unrelated jobs in order, in one round trip, so that none can fail another.

    Each job's outcome, as `enqueue` gives it, or its refusal goes into `outcomes` by its position. What this raises
    applies to the jobs that have none. Called again after Demoted, it sends only those.
    """
    while steps := _steps(jobs, outcomes):
        if len(steps) == 1:
            outcomes.update(zip(steps[0], enqueue(connection, [jobs[at] for at in steps[0]]), strict=True))
            return
        calls = [_script_call([jobs[at] for at in step]) for step in steps]
        replies = connection.try_each(pipelined(connection.keys, calls))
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


def text_if_rejected(job: PreparedJob) -> bytes:
    return REJECTED.written_into(Payload(job.text)) if job.options and job.options.rejection else b""


def _options_if_only_results(jobs: Sequence[PreparedJob]) -> EnqueueOptions | None:
    """The options that these jobs share, if they are of one name and differ from plain ones only in their results."""
    if (first := jobs[0].options) is None or not first.result_ttl:
        return None
    shared = EnqueueOptions(first.queue, "", first.name, result_ttl=first.result_ttl, finish_hooks=first.finish_hooks)
    return shared if all(job.options and replace(job.options, jid="") == shared for job in jobs) else None


def _script_call(jobs: Sequence[PreparedJob]) -> ScriptCall:
    queue = jobs[0].queue
    if len(texts := [job.text for job in jobs if job.options is None and job.queue == queue]) == len(jobs):
        return _PUSH, {"queue": queue}, texts
    if len(jobs) > 1 and (shared := _options_if_only_results(jobs)):
        return _PUSH_WITH_RECORDS, shared, [job.text for job in jobs]
    parts = [part for job in jobs for part in (job.text, text_if_rejected(job))]
    return _ENQUEUE, {"jobs": [job.options or EnqueueOptions(job.queue, job.jid, "") for job in jobs]}, parts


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
