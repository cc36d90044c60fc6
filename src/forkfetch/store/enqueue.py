"""Putting new jobs into Redis."""

from collections.abc import Sequence

import msgspec

from forkfetch.encoding.failures import Failure
from forkfetch.encoding.payloads import Lock, Payload
from forkfetch.store.connection import Connection
from forkfetch.store.scripts import Script

_PUSH = Script("jobs/push")
_ENQUEUE = Script("jobs/enqueue")

MAX_CHUNK = 1000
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
    if jobs[0].options is None:
        connection.run(_PUSH, {"queue": jobs[0].queue}, *[job.text for job in jobs])
        return [b""] * len(jobs)
    parts: list[bytes] = []
    for job in jobs:
        lock = job.options and job.options.lock
        rejected = REJECTED.written_into(Payload(job.text)) if lock and lock.on_conflict == "reject" else b""
        parts += job.text, rejected
    request = {"jobs": [job.options for job in jobs], "rejection": str(REJECTED)}
    return list(connection.run(_ENQUEUE, request, *parts))
