"""A stored job, as it was when it was read."""

from functools import lru_cache
from hashlib import sha1
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Raw

from forkfetch.protocol.browsing import Bookmark, digest
from forkfetch.protocol.failures import stored_traceback
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.search import Found

T = TypeVar("T")

State = Literal["scheduled", "retrying", "waiting", "queued", "running", "dead"]
STATES: tuple[State, ...] = get_args(State)  # In the direction that jobs flow, so that a search keeps up with one.

STATE_IN: dict[str, State] = {
    "schedule": "scheduled", "retry": "retrying", "waiting": "waiting", "queue": "queued", "working": "running",
    "dead": "dead",
}  # fmt: skip

NO_JID = "raw-"
UNREADABLE = "(unreadable)"

_LONGEST_JID = 200
_SHOWN = (
    "jid", "name", "state", "queue", "at", "args", "kwargs", "failures", "crashes", "error_class", "error_message",
    "traceback", "priority", "fair_key", "expires_at", "awaits_recovery",
)  # fmt: skip

# A million jobs fit in memory as text, and not decoded. They are read one after another.
_read = lru_cache(maxsize=1)(readable)


class JobInfo:
    """An entry that is not a job has the name "(unreadable)".

    One with no jid that a person could type gets one made from its bytes. A running one `awaits_recovery` if its
    master is silent.
    """

    __slots__ = ("_found", "_is_cancelling", "_rank", "_seen_at", "awaits_recovery", "state")

    def __init__(self, state: State, found: Found, rank: int = 0, bookmark: Bookmark | None = None) -> None:
        self.state = state
        self.awaits_recovery = self._is_cancelling = False
        self._found = found
        self._rank = rank
        self._seen_at = bookmark

    def __repr__(self) -> str:
        return f"<JobInfo {self.name!r} jid={self.jid!r} {self.state}>"

    @property
    def _payload(self) -> Payload | None:
        return _read(self.raw)

    @property
    def _bookmark(self) -> Bookmark:
        return self._seen_at or Bookmark(digest(self._found.entry), 0, self._found.score)

    @property
    def _lane(self) -> Lane:
        return job.lane if (job := self._payload) else Lane()

    @property
    def _batch(self) -> str | None:
        return batch.name if (job := self._payload) and (batch := job.batch) else None

    def _get(self, field: str, kind: type[T]) -> T | None:
        return None if (job := self._payload) is None else job.get(field, kind)

    def _keywords(self, kind: type[dict[str, T]]) -> dict[str, T]:
        try:
            return msgspec.json.decode(job.object_text("kwargs"), type=kind) if (job := self._payload) else {}
        except (ValueError, RecursionError):
            return {}

    @property
    def raw(self) -> bytes:
        """The payload, byte for byte."""
        return self._found.text

    @property
    def jid(self) -> str:
        jid = self._get("jid", str) or ""
        if jid.isprintable() and 0 < len(jid) <= _LONGEST_JID and jid == jid.strip():
            return jid
        return NO_JID + sha1(self.raw, usedforsecurity=False).hexdigest()[:20]

    @property
    def name(self) -> str:
        return job.name if (job := self._payload) else UNREADABLE

    @property
    def queue(self) -> str:
        return self._found.place.queue or (job.queue if (job := self._payload) else "")

    @property
    def at(self) -> float | None:
        """In epoch seconds: when it is due, died, began to wait on a limit, or else was enqueued."""
        if self._found.score is not None:
            return self._found.score
        return job.timestamp("enqueued_at") if (job := self._payload) else None

    @property
    def priority(self) -> int:
        return self._lane.priority

    @property
    def fair_key(self) -> str | None:
        return self._lane.key or None

    @property
    def expires_at(self) -> float | None:
        return self._get("start_by", float)

    @property
    def args(self) -> list[Any]:
        return self._get("args", list) or []

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._keywords(dict[str, Any])

    @property
    def failures(self) -> int:
        return job.attempt - 1 if (job := self._payload) else 0

    @property
    def crashes(self) -> int:
        return job.crashes if (job := self._payload) else 0

    @property
    def error_class(self) -> str | None:
        return self._get("error_class", str)

    @property
    def error_message(self) -> str | None:
        return self._get("error_message", str)

    @property
    def traceback(self) -> str | None:
        return stored_traceback(job) if (job := self._payload) else None


def as_json(job: JobInfo) -> dict[str, object]:
    """Arguments that can be decoded are passed on as they are stored, since decoding would round a long number."""
    fields = {field: getattr(job, field) for field in _SHOWN} | {"raw": job.raw.decode(errors="backslashreplace")}
    if payload := job._payload:
        stored = {"args": payload.fields.get("args", b""), "kwargs": payload.object_text("kwargs")}
        fields |= {name: Raw(msgspec.json.format(text, indent=-1)) for name, text in stored.items() if fields[name]}
    return fields
