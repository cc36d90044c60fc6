"""Jobs written by hand or by a script, as JSON lines."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from forkfetch.api.definition import checked_expiry, checked_priority
from forkfetch.api.values import MAX_SECONDS, queue_name, seconds
from forkfetch.protocol.enqueue import EnqueueOptions, Expiry, PreparedJob
from forkfetch.protocol.header import Header
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import NO_ARGS, NewPayload, PayloadLimits, encode, new_jid, without_markup

_EXPECTED = {
    "name": "the job's name, as a string",
    "args": 'a list, like [7, "x"]',
    "kwargs": 'an object, like {"order_id": 7}',
    "queue": "a queue's name, as a string",
    "delay": "a number of seconds",
    "at": 'a time with its zone, like "2030-01-31T09:00:00Z", or epoch seconds',
    "retries": "a whole number, 0 or more",
    "meta": "an object",
    "expires": 'a number of seconds, or a time with its zone, like "2030-01-31T09:00:00Z"',
    "priority": "a whole number from -100 to 100",
    "timeout": "a number of seconds",
    "fair_key": "a string or a whole number",
}
_EXAMPLE = '{"name": "app.ping", "args": [7]}'
_SIDEKIQ_NAMES = {"class": "name", "retry": "retries"}
_MOST_REPORTED = 10
_LIMITS = PayloadLimits()


class _Fields:
    """One line's fields. One that is null counts as absent."""

    def __init__(self, text: bytes) -> None:
        if breach := _LIMITS.breach(text):
            raise ValueError(breach.partition(". ")[0])
        try:
            given = msgspec.json.decode(text, type=dict[str, Raw])
        except ValueError as error:
            raise ValueError(f"write one JSON object a line, like {_EXAMPLE} ({error})") from None
        self.raw: dict[str, Raw] = {}
        for spelled, value in given.items():
            field = _SIDEKIQ_NAMES.get(spelled.strip().lower(), spelled.strip().lower())
            if field not in _EXPECTED:
                raise ValueError(f"{spelled[:40]!r} is not a field. Use {', '.join(_EXPECTED)}")
            if field in self.raw:
                raise ValueError(f"{field} is given twice")
            if bytes(value) != b"null":
                self.raw[field] = value

    def wrong(self, field: str) -> ValueError:
        given = f"not {bytes(self.raw[field])[:60].decode(errors='replace')}" if field in self.raw else "and is missing"
        return ValueError(f"{field} must be {_EXPECTED[field]}, {given}")

    def get(self, field: str, kind: Any) -> Any:
        """Numbers may come in quotes."""
        try:
            return msgspec.json.decode(self.raw[field], type=kind, strict=False) if field in self.raw else None
        except ValueError:
            raise self.wrong(field) from None

    def checked(self, field: str, kind: type) -> Raw | None:
        """As it was written, so that no number is rounded."""
        return None if self.get(field, kind) is None else self.raw[field]


def _moment(fields: _Fields) -> float | None:
    at = fields.get("at", datetime)
    if at is not None and (at.tzinfo is None or not 1e9 < at.timestamp() < time.time() + MAX_SECONDS):
        raise fields.wrong("at")
    return None if at is None else float(at.timestamp())


def _expiry(fields: _Fields) -> Expiry | None:
    try:
        given = fields.get("expires", float)
    except ValueError:
        given = fields.get("expires", datetime)
    return None if given is None else checked_expiry(given)


def _lane(fields: _Fields) -> Lane:
    key = fields.get("fair_key", str | int)
    return Lane(checked_priority(fields.get("priority", int) or 0), "" if key is None else str(key).strip())


def _prepared(text: bytes, default_queue: str) -> PreparedJob:
    fields, jid, now = _Fields(text), new_jid(), time.time()
    name = (fields.get("name", str) or "").strip()
    if not name:
        raise fields.wrong("name")
    queue = queue_name(fields.get("queue", str)) if "queue" in fields.raw else default_queue
    delay, at = fields.get("delay", float), _moment(fields)
    if delay is not None and at is not None:
        raise ValueError("give delay or at, not both")
    delay = None if delay is None else seconds(delay, "delay")
    retries = fields.get("retries", bool | int)
    if retries is not None and not 0 <= retries < 2**31:
        raise fields.wrong("retries")
    payload = NewPayload(name, UNSET, queue, jid, UNSET if retries is None else retries, now)
    payload.args, payload.enqueued_at = fields.checked("args", list) or NO_ARGS, None if delay or at else now
    payload.kwargs, payload.meta = (without_markup(fields.checked(field, dict)) for field in ("kwargs", "meta"))
    if (timeout := fields.get("timeout", float)) is not None:
        payload.run_timeout = seconds(timeout, "timeout", positive=True)
    if lane := _lane(fields).id:
        payload.header = Header(jid=jid, lane=lane).written()
    options = EnqueueOptions(queue, jid, name, delay, at, expiry=_expiry(fields))
    return PreparedJob(encode(payload), queue, jid, options)


def read_lines(lines: Iterable[bytes | str], queue: str) -> list[PreparedJob]:
    """Raises ValueError, naming the bad lines, unless all are good."""
    default_queue, jobs, problems = queue_name(queue), [], []
    for number, line in enumerate(lines, 1):
        try:
            text = (line.encode() if isinstance(line, str) else line).decode("utf-8-sig").strip()
            if text:
                jobs.append(_prepared(text.encode(), default_queue))
        except UnicodeError:
            problems.append(f"line {number}: it is not UTF-8. Save the file in that encoding.")
        except ValueError as error:
            problems.append(f"line {number}: {str(error).removesuffix('.')}.")
        if len(problems) == _MOST_REPORTED:
            problems.append("Later lines were not checked.")
            break
    if problems:
        raise ValueError("\n".join(["Nothing was enqueued.", *problems]))
    return jobs
