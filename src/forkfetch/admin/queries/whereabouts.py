"""Where a tracked job is, by the index (lua/lib/index.lua), in the same time in any backlog.

It takes plain commands, for one job at a time: a script that reads a large job holds Redis several times as long.
"""

from typing import Any, Literal, NamedTuple

import msgspec

from forkfetch.protocol import places
from forkfetch.protocol.keys import HOOK_JOB, SHORT_VALUE, Keys
from forkfetch.protocol.payloads import readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.search import Found
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_REACH = 500  # How far into a queue, from each end, a job is looked for.
_MOST_COMPARED = 4 * 1024 * 1024  # In bytes, so the reach is less for a large job.

Verdict = Literal["there", "doubtful", "gone"]


class Whereabouts(NamedTuple):
    """A job that is `gone` from its place was fetched just now, or moved by something that does not keep the index.

    One that is deep in a queue is taken to be `there`, or is `doubtful` if later jobs have reached the front.
    `score` is None in a list.
    """

    verdict: Verdict
    place: Place
    text: bytes
    moved_at: float
    score: float | None
    is_cancelling: bool


class _StoredPlace(msgspec.Struct):
    kind: Literal["queue", "working", "waiting", "set"]
    key: str
    queue: str | None = None
    lane: str | None = None
    limit: str | None = None


def _ask(connection: Connection, *commands: tuple[Any, ...]) -> list[Any]:
    """A key that has the wrong type holds nothing."""
    replies = connection.try_each_unless_away(commands)
    for reply in replies:
        if isinstance(reply, StoreError) and "WRONGTYPE" not in str(reply):
            raise reply
    return [None if isinstance(reply, StoreError) else reply for reply in replies]


def being_cancelled(connection: Connection, jids: list[str]) -> list[bool]:
    (marks,) = _ask(connection, ("HMGET", connection.keys.cancelling, *jids))
    return [bool(mark) for mark in marks or [None] * len(jids)]


def _place(keys: Keys, stored: _StoredPlace, text: bytes, running_on: bytes | None) -> Place:
    queue = stored.queue or (stored.key.removeprefix(keys.queue) if stored.kind == "queue" else None)
    if running_on or stored.kind == "working":
        key = running_on.decode() if running_on else stored.key
        return Place("working", key, queue or (job.queue if (job := readable(text)) else None))
    if stored.kind == "set":
        return places.of_set(
            keys, "dead" if stored.key == keys.dead else "retry" if stored.key == keys.retry else "schedule"
        )
    return Place(stored.kind, stored.key, queue, stored.lane, stored.limit)


def _is_overtaken(connection: Connection, key: str, depth: int, moved_at: float) -> bool:
    """Queues are served in order. So a job has probably left if one that came after it is this near the front."""
    other = readable(connection.call("LINDEX", key, -depth) or b"")
    since = other.timestamp("enqueued_at") if other and other.name != HOOK_JOB else None  # A notice jumps the queue.
    return since is not None and since > moved_at + 0.001


def _in_queue(connection: Connection, key: str, text: bytes, moved_at: float, is_queued: bool, doubts: bool) -> Verdict:
    depth, length = max(min(_REACH, _MOST_COMPARED // len(text)), 1), _ask(connection, ("LLEN", key))[0] or 0
    may_be_deep = is_queued and length > 2 * depth
    if may_be_deep and not (doubts and _is_overtaken(connection, key, depth, moved_at)):
        return "there"
    if any(_ask(connection, ("LPOS", key, text, "RANK", end, "MAXLEN", depth)) != [None] for end in (-1, 1)):
        return "there"
    return "doubtful" if may_be_deep else "gone"


def locate(connection: Connection, jid: str, *, doubts: bool) -> Whereabouts | None:
    """None if it is not in the index. Without `doubts`, none is doubtful."""
    keys = connection.keys
    reads = (
        ("HGET", keys.index, jid),
        ("HMGET", keys.status + jid, "status", "value", "more"),
        ("HEXISTS", keys.cancelling, jid),
    )
    entry, record, is_cancelling = _ask(connection, *reads)
    if entry is None:
        return None
    head, _, text = entry.partition(b"\n")
    moment, _, stored = head.partition(b" ")
    (status, value, more), moved_at, score = record or (None, None, None), float(moment), None
    value = value + (more or b"") if value and len(value) == SHORT_VALUE else value
    place = _place(keys, msgspec.json.decode(stored, type=_StoredPlace), text, value if status == b"running" else None)
    if place.kind == "queue":
        verdict = _in_queue(connection, place.key, text, moved_at, status == b"queued", doubts)
    else:
        (found,) = _ask(connection, ("LPOS" if place.is_list else "ZSCORE", place.key, Found(place, text, None).entry))
        verdict, score = "gone" if found is None else "there", None if found is None or place.is_list else float(found)
    return Whereabouts(verdict, place, text, moved_at, score, bool(is_cancelling))
