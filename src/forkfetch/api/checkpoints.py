"""One run's side of its job's checkpoint."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from forkfetch.api import running
from forkfetch.arguments.codecs import PLAIN
from forkfetch.errors import BadCheckpoint, Requeue
from forkfetch.protocol import checkpoints, policy
from forkfetch.protocol.checkpoints import Checkpoint
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.redis.errors import Unavailable

if TYPE_CHECKING:
    from forkfetch._fast import Run

T = TypeVar("T")

MAX_BYTES = 64 * 1024
_LIMITS = PayloadLimits(MAX_BYTES)


class RunReplaced(Requeue):
    """It only has to stop. The move that a Requeue leads to can do no harm to the run that has the job now."""

    def __str__(self) -> str:
        return "its checkpoint was refused, since the job is no longer this run's"


def encoded(value: object) -> bytes:
    try:
        text = PLAIN.encode(value, "The checkpoint")
    except TypeError as error:  # Its advice is for arguments, which can be annotated.
        problem = str(error).rpartition(". ")[0]
        raise BadCheckpoint(f"{problem}. Use strings, numbers, lists and dicts with string keys.") from None
    if len(text) > MAX_BYTES:
        raise BadCheckpoint(
            f"The checkpoint is {len(text):,} bytes and the limit is {MAX_BYTES:,}. Save a position, and not the data."
        )
    if _LIMITS.breach(text):
        raise BadCheckpoint(f"The checkpoint nests deeper than {_LIMITS.max_nesting} levels. Flatten it.")
    return text


def _until_answered(run: "Run", operation: Callable[..., T], argument: object) -> T:
    """A job outlasts a restart of Redis, so this waits for it."""
    failures = 0
    while True:
        try:
            return run.executor.client.write(operation, argument)
        except Unavailable:
            running.raise_if_interrupted()
            if run.is_over:
                raise
            failures += 1
            time.sleep(policy.doubling(failures, first=0.05, most=0.5))


def _resumed_text(run: "Run") -> bytes:
    """It is read once, and before this run writes."""
    if run.resumed_from is None:
        run.note_resumed(_until_answered(run, checkpoints.read, run.job.jid) or b"null")
    assert run.resumed_from is not None
    return run.resumed_from


def resume_from(run: "Run") -> Any:
    return PLAIN.decode(_resumed_text(run))


def prepare(run: "Run | None", value: object) -> Checkpoint:
    if run is None or run.is_over:
        raise RuntimeError("Only a job that is running can store a checkpoint, and not one of its hooks.")
    if not run.job.has_jid:
        raise RuntimeError("This job has no jid to keep a checkpoint under. Have its producer give it one.")
    return point_of(run, encoded(value))


def point_of(run: "Run", value: bytes) -> Checkpoint:
    host, captured = run.executor.host, run.executor.client.captured
    place = host.place if host else captured and captured.working_list
    assert place is not None
    return Checkpoint(run.job.jid, run.job.name, run.text, place, checkpoints.next_number(), value)


def store(run: "Run", point: Checkpoint) -> None:
    _resumed_text(run)
    if run.additions is not None and run.additions.unsent:
        is_stored, _ = run.additions.send(functools.partial(_until_answered, run), point)
    else:
        is_stored = bool(_until_answered(run, checkpoints.write, point))
    if not is_stored:
        raise RunReplaced
