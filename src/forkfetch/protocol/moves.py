"""Every change of a job's place after it is enqueued, other than a fetch and a plain success (lua/core/moves.lua)."""

import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol import history, locks, problems, records
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.limits import Wait
from forkfetch.protocol.locks import Claim
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.records import NewRecord
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.status import Status
from forkfetch.redis import Connection

_MOVE = Script("scripts/jobs", "move")

Destination = Literal["front", "back", "schedule", "retry", "dead", "waiting", "suspects", "nowhere"]

_ENDS_AS: dict[Destination, Status] = {"dead": "dead", "nowhere": "cancelled"}


class Answer(enum.IntEnum):
    GONE = 0  # The job was not there to be moved.
    MOVED = 1
    LOCKED = 2  # It stays in the dead set, as another job holds its lock.
    IN_DOUBT = 3  # It is gone, perhaps by an earlier try whose reply was lost.
    SET_ASIDE = 4  # Redis could not make this move, and has buried the job instead.
    CANCELLED = 5  # The job was cancelled as it ran, and has ended instead.
    REPLACED = 6  # The job is debounced and a newer call has been made, so it has ended instead.


class SessionAt(msgspec.Struct, frozen=True):
    identity: str
    serial: str
    last_fetch: str  # Empty for a session that Redis does not have.


class Guard(msgspec.Struct, frozen=True, omit_defaults=True):
    """The master `silent` has no heartbeat, and none of the `sessions` has fetched or been opened since."""

    silent: str | None = None
    sessions: tuple[SessionAt, ...] = ()


class Frees(msgspec.Struct, omit_defaults=True):
    """The permits of some holders of the session with that name, but for those of the limits that are `kept`."""

    session: str
    holders: list[str]
    kept: dict[str, bool] | None = None


class Additions(msgspec.Struct, gc=False):
    """What a member adds to its `batch`: so many `entries`, on the list that `token` names.

    `members` counts an inner batch as one. If it `reuses_jid`, one of the calls has the member's own jid.
    """

    batch: str
    token: str
    entries: int
    members: int
    reuses_jid: bool = False


class CutRun(NamedTuple):
    """A run that its worker could not count. It adds `cell` to the history, and one to `outcome`'s field, if any."""

    name: str
    outcome: int | None
    cell: history.Cell


class Instructions(msgspec.Struct, omit_defaults=True, gc=False):
    to: Destination
    jid: str | None = None  # Lua has this and the name from the header, if there is one.
    name: str | None = None
    source: int = 0  # Its position among the request's.
    record: NewRecord | None = None  # Made if the job has none.
    is_repeat: bool = False  # An earlier try may have made this move.
    cut_run: CutRun | None = None
    error: tuple[str, str] | None = None  # The class and message of the exception that has led to this move.
    # For a job that is to run again:
    queue: str | None = None
    delay: float = 0
    relock: Claim | None = None  # Taken if the lock is free.
    has_had_turn: bool = False  # Or a job that goes back to the front gives its lane the next turn.
    wait: Wait | None = None
    identity: str | None = None  # The master to whose suspects it goes.
    # For a job that ends:
    status: Status | None = None
    is_skipped: bool = False  # It does not fail its batch.
    is_bad: bool = False  # It is noted for `doctor`.
    finish_hooks: FinishHooks | None = None
    calls_on_dead: bool = False
    adds: Additions | None = None


class Move(NamedTuple):
    """`new_text` is empty if the job stays as it is. `value` is an ended job's result, or why it has none."""

    source: Place
    how: Instructions
    text: bytes
    new_text: bytes = b""
    value: bytes = b""

    @property
    def growth(self) -> int:
        """Roughly how many bytes its failure or its result adds to Redis. It is negative if it frees some."""
        if self.how.to in ("retry", "dead"):
            return max(len(self.new_text) - len(self.text), 0)
        return len(self.value) - len(self.text) if self.how.to == "nowhere" else 0


def _error_in(text: bytes) -> tuple[str, str] | None:
    if (job := readable(text)) and (kind := job.get("error_class", str)):
        return kind, job.get("error_message", str) or ""
    return None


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
    """Move a job, as `text` if that is given. A job that had given up its lock takes it again."""
    how = Instructions(to, job.jid, job.name, status=status or _ENDS_AS.get(to), wait=wait, is_skipped=is_skipped)
    if text and (to == "retry" or to in _ENDS_AS):
        how.error = _error_in(text)
    if to not in _ENDS_AS:
        how.queue, how.delay, lock = source.queue or job.queue, delay, job.lock
        if lock and lock.ends_with_job and source.kind == "dead":  # By hand, and so a new enqueue.
            how.relock = locks.claim_again(job, lock)
        elif lock and lock.ends_at_start and source.kind == "working":
            how.relock = locks.claim_again(job, lock, job.timestamp("created_at"))
        how.record = records.wanted_for(job, job.result_ttl) if how.relock else None
    return Move(source, how, job.text, text, reason.encode())


def move_entry(source: Place, text: bytes, to: Destination, *, reason: str = "") -> Move:
    """Move bytes as they are, which may not be a job at all."""
    if job := readable(text):
        return move(source, job, to, reason=reason)
    return Move(source, Instructions(to, queue=source.queue, status=_ENDS_AS.get(to)), text, b"", reason.encode())


def burial_unread(source: Place, text: bytes, reason: str) -> Move:
    """For an entry that can never run."""
    burial = move_entry(source, text, "dead", reason=reason)
    burial.how.is_bad = True
    return burial


def success(source: Place, text: bytes, result: bytes, job: Payload | None) -> Move:
    """`result` is empty or UNKEPT_RESULT if the job keeps none. Without `job`, Lua has only a header to go by."""
    how = Instructions("nowhere", job.jid if job else None, job.name if job else None, status="succeeded")
    return Move(source, how, text, b"", result)


def payloads(moves: Sequence[Move]) -> list[bytes]:
    """What follows the request, as lua/core/moves.lua takes it."""
    return [part for one in moves for part in one[2:]]


def apply(
    connection: Connection, moves: Sequence[Move], guard: Guard | None = None, frees: Sequence[Frees] = ()
) -> list[Answer]:
    """Free these permits and make these moves, in one step."""
    if not (moves or frees):
        return []
    sources: dict[Place, int] = {}
    for one in moves:
        one.how.source = sources.setdefault(one.source, len(sources))
    request = {"sources": [*sources], "moves": [one.how for one in moves], "guard": guard or Guard(), "frees": frees}
    if any(one.how.cut_run for one in moves):
        request["history"] = {"levels": history.LEVELS, "cancelled": history.CANCELLED}
    return list(map(Answer, problems.run(connection, _MOVE, request, *payloads(moves))))
