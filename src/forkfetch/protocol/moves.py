"""Every change of a job's place after it is enqueued, other than a fetch and a plain acknowledgement."""

import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol import history, problems
from forkfetch.protocol.limits import Wait
from forkfetch.protocol.notices import Heard
from forkfetch.protocol.payloads import Lock, Payload, readable
from forkfetch.protocol.places import Place, of_set
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.status import Status
from forkfetch.redis import Connection

_MOVE = Script("jobs/move")

Destination = Literal["front", "back", "schedule", "retry", "dead", "waiting", "suspects", "nowhere"]

_STATUS_AT: dict[Destination, Status] = {
    "front": "queued",
    "back": "queued",
    "waiting": "queued",
    "suspects": "queued",
    "schedule": "scheduled",
    "retry": "retrying",
    "dead": "dead",
    "nowhere": "cancelled",
}


class Answer(enum.IntEnum):
    GONE = 0  # The job was not there to be moved.
    MOVED = 1
    LOCKED = 2  # It stays in the dead set, as another job holds its lock.
    IN_DOUBT = 3  # It is gone, perhaps by an earlier try whose reply was lost.
    SET_ASIDE = 4  # Redis could not make this move, and has buried the job instead.
    CANCELLED = 5  # The job was cancelled as it ran, and has ended instead.
    REPLACED = 6  # The job is debounced and a newer call is waiting, so it has ended instead.


class Guard(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either the master `silent` has no heartbeat, or that fetch is still the session's last."""

    silent: str | None = None
    identity: str | None = None
    session: str | None = None
    fetch_number: str | None = None


class Additions(msgspec.Struct, gc=False):
    """What a member adds to its `batch`: so many `entries`, on the list that `token` names."""

    batch: str
    token: str
    entries: int
    members: int


class CutRun(NamedTuple):
    """A run that its worker could not count. It adds `cell` to the history, and one to `outcome`'s field, if any."""

    name: str
    outcome: int | None
    cell: history.Cell


class Instructions(msgspec.Struct, omit_defaults=True, gc=False):
    """`unlock` is a lock's digest. `relock` is taken if it is free, with its ttl counted from `locked_since`.

    With `record_ttl`, a job that has no status yet gets one. One that `is_bad` is noted for `doctor`.
    `identity` is the master to whose suspects it goes. An ending that `is_skipped` does not fail the job's batch.
    A job that goes back to the front gives its lane the next turn, unless it `has_had_turn`.
    One that ends without having asked to start passes on the room of the limit that it was `woken_by`.
    """

    to: Destination
    jid: str | None = None
    status: Status | None = None
    unlock: str | None = None
    queue: str | None = None
    delay: float = 0
    name: str | None = None
    relock: Lock | None = None
    locked_since: float | None = None
    wait: Wait | None = None
    record_ttl: float | None = None
    is_bad: bool = False
    identity: str | None = None
    nonce: str | None = None
    is_skipped: bool = False
    heard: Heard | None = None
    calls_on_dead: bool = False
    adds: Additions | None = None
    has_had_turn: bool = False
    woken_by: str | None = None
    cut_run: CutRun | None = None


class Move(NamedTuple):
    """`new_text` is empty if the job stays as it is. `value` is an ended job's result, or why it has none."""

    source: Place
    how: Instructions
    text: bytes
    new_text: bytes = b""
    value: bytes = b""


def _lock_to_free(job: Payload) -> str | None:
    return lock.digest if (lock := job.lock) and lock.ends_with_job else None


def move(
    source: Place,
    job: Payload,
    to: Destination,
    *,
    text: bytes = b"",
    delay: float = 0,
    status: Status | None = None,
    reason: str = "",
    wait: Wait | None = None,
    is_skipped: bool = False,
) -> Move:
    """Move a job, as `text` if that is given, and do to its lock and status what the move implies."""
    how = Instructions(to, job.jid, status or _STATUS_AT[to], wait=wait, nonce=job.nonce, is_skipped=is_skipped)
    if to in ("dead", "nowhere"):
        how.unlock = _lock_to_free(job)
    else:
        how.queue, how.delay = source.queue or job.queue, delay
        if (lock := job.lock) and lock.ends_with_job and source.kind == "dead":  # By hand, and so a new enqueue.
            how.relock, how.name = lock, job.name
        elif lock and lock.ends_at_start and source.kind == "working":
            how.relock, how.name, how.locked_since = lock, job.name, job.timestamp("created_at")
    return Move(source, how, job.text, text, reason.encode())


def move_entry(source: Place, text: bytes, to: Destination, *, reason: str = "") -> Move:
    """Move bytes as they are, which may not be a job at all."""
    if job := readable(text):
        return move(source, job, to, reason=reason)
    return Move(source, Instructions(to, queue=source.queue), text, b"", reason.encode())


def burial_unread(source: Place, text: bytes, reason: str) -> Move:
    """For an entry that can never run."""
    burial = move_entry(source, text, "dead", reason=reason)
    burial.how.is_bad = True
    return burial


def success(source: Place, job: Payload, result: bytes) -> Move:
    """`result` is empty for a job that keeps none."""
    how = Instructions("nowhere", job.jid, "succeeded" if result or job.is_tracked else None, _lock_to_free(job))
    return Move(source, how, job.text, b"", result)


def removal(source: Place, text: bytes) -> Move:
    """For an entry that has neither a lock nor a status to settle."""
    return Move(source, Instructions("nowhere"), text)


def payloads(moves: Sequence[Move]) -> list[bytes]:
    """What follows the header, as lua/lib/moves.lua reads it."""
    return [part for one in moves for part in one[2:]]


def apply(
    connection: Connection, moves: Sequence[Move], guard: Guard | None = None, *, list_in_use: bool = False
) -> list[Answer]:
    """Make these moves, which have one source, in one step.

    A working list's permits are freed too, unless it is in use: they then belong to the job that is running.
    """
    if not moves:
        return []
    source = moves[0].source
    request = {
        "source": source,
        "moves": [one.how for one in moves],
        "guard": guard or Guard(),
        "frees_permits": source.kind == "working" and not list_in_use,
    }
    if any(one.how.cut_run for one in moves):
        request["history"] = {"levels": history.LEVELS, "cancelled": history.CANCELLED}
    return list(map(Answer, problems.run(connection, _MOVE, request, *payloads(moves))))


def has_arrived(connection: Connection, one: Move) -> bool:
    """Whether the very text that this move wrote is where it was sent. Only a sorted set can say so at once."""
    to = one.how.to
    if not one.new_text or to not in ("schedule", "retry", "dead"):
        return False
    return connection.call("ZSCORE", of_set(connection.keys, to).key, one.new_text) is not None
