"""Carries the schedules of formats 1 and 2 over.

Those formats kept the schedules in code in four keys of their own. Such a schedule leaves the old hash only after its
record is whole, and no field of a record is overwritten, so the schedule goes on from its last tick wherever this is
killed. A run-time schedule keeps its record, and only the job in it is rewritten.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from forkfetch.api.schedules import Crontab
from forkfetch.protocol import locks, scans, schedules
from forkfetch.protocol.enqueue import EnqueueOptions, Expiry
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.header import ASYNC_FORM, MUST_ASK, Header, new_token
from forkfetch.protocol.payloads import Lock, Payload, Unreadable, encode
from forkfetch.protocol.schedules import Template
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_STEP = 100


class _OldKeys:
    """All but `jobs` know a schedule by a JSON list of its name, expression and zone. Format 1 has only `ticks`."""

    def __init__(self, prefix: str) -> None:
        self.ticks = prefix + "forkfetch:cron"
        self.beginnings = prefix + "forkfetch:cron-began"
        self.jobs = prefix + "forkfetch:cron-jobs"
        self.retired = prefix + "forkfetch:cron-retired"


class _Declared(msgspec.Struct):
    """What the master that started last has declared for one name."""

    expression: str
    tz: str
    job: Raw


class _OldOptions(msgspec.Struct):
    queue: str
    jid: str
    name: str
    delay: float | None = None
    lock: Lock | None = None
    heard: FinishHooks | None = None
    finish_hooks: FinishHooks | None = None  # The same, if a job with no header has been converted already.
    rejection: str | None = None
    lane: str = ""
    expiry: Expiry | None = None


class _OldTemplate(msgspec.Struct):
    payload: Raw
    options: _OldOptions
    chosen: dict[str, Any] = {}


def migrate(connection: Connection) -> Iterator[list[str]]:
    """Yields after each short step, with the names of the entries that it could not read and has left in place."""
    old = _OldKeys(connection.keys.prefix)
    for ids in scans.members(connection, connection.keys.schedules, _STEP):
        yield _rewrite_jobs(connection, [connection.keys.schedule_record.encode() + id for id in ids])
    for fields in scans.members(connection, old.ticks, _STEP, "HSCAN"):
        unreadable = []
        for field in fields:
            try:
                _give_record(connection, old, field)
            except ValueError:
                unreadable.append(f"the field {field!r} of {old.ticks}")
        yield unreadable
    connection.call("DEL", old.beginnings, old.jobs, old.retired)


def _rewrite_jobs(connection: Connection, keys: list[bytes]) -> list[str]:
    writes, unreadable = [], []
    for key, text in zip(keys, connection.try_each_unless_away(("HGET", key, "job") for key in keys), strict=True):
        if job := text and not isinstance(text, StoreError) and _converted(text):
            writes.append(("HSET", key, "job", job))
        elif text:
            unreadable.append(f"the schedule {key!r}")
    connection.pipeline(writes)
    return unreadable


def _converted(text: bytes) -> bytes | None:
    """A schedule's job in format 3, or None if it cannot be read. A job that has a header is converted already."""
    try:
        old = msgspec.json.decode(text, type=_OldTemplate)
        payload, options = Payload(bytes(old.payload)), old.options
    except (ValueError, Unreadable):
        return None
    if payload.header:
        return text
    flags = ASYNC_FORM if payload.get("forkfetch_async", bool) else ""
    flags += MUST_ASK if payload.lock and payload.lock.is_settled_at_start else ""
    header = Header(new_token() if payload.result_ttl or options.lock else "", payload.jid, options.lane, flags)
    header_text = header.written() if header.token or header.lane or flags else None
    new_options = EnqueueOptions(
        options.queue,
        options.jid,
        options.name,
        delay=options.delay,
        result_ttl=payload.result_ttl,
        claim=options.lock and locks.claim_again(payload, options.lock),
        rejection=options.rejection,
        finish_hooks=options.heard or options.finish_hooks,
        expiry=options.expiry,
    )
    new_payload = payload.edited(forkfetch=header_text, queue_lane=None, forkfetch_async=None)
    return encode(Template(Raw(new_payload), new_options, old.chosen))


def _give_record(connection: Connection, old: _OldKeys, field: bytes) -> None:
    name, expression, tz = msgspec.json.decode(field, type=tuple[str, str, str])
    reads = [("HGET", old.beginnings, field), ("HGET", old.jobs, name), ("SISMEMBER", old.retired, field)]
    began, declared_text, is_retired, last_text = connection.pipeline([*reads, ("HGET", old.ticks, field)])
    if last_text is None:  # A scan may give a field twice.
        return
    last = float(last_text)
    record: dict[str, object] = {"version": schedules.CODE_VERSION, "expression": expression, "tz": tz}
    record |= {"last": last, "began": began or _guess_beginning(expression, tz, last)}
    with contextlib.suppress(ValueError):  # With no job it is not listed, until a master declares it again.
        declared = msgspec.json.decode(declared_text or b"", type=_Declared)
        is_retired = is_retired or (declared.expression, declared.tz) != (expression, tz)
        if job := _converted(bytes(declared.job)):
            record["job"] = job
    if is_retired:
        record["retired"] = 1
    id, keys = schedules.id_in_code(name, expression, tz), connection.keys
    writes = [("HSETNX", keys.schedule_record + id, *each) for each in record.items()]
    connection.pipeline([*writes, ("ZADD", keys.schedules, "+inf", id)])
    connection.call("HDEL", old.ticks, field)


def _guess_beginning(expression: str, tz: str, last: float) -> float:
    """Format 1 kept one time, which is either a tick or when the schedule began."""
    with contextlib.suppress(ValueError):  # This host may lack the time zone.
        if Crontab(expression, tz).next_after(last - 1) == last:
            return 0
    return last
