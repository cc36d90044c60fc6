"""The records of schedules, whether the code declares them or they are set at run time.

A run-time schedule's id is its name, and its score in `schedules` is when any housekeeper is to look at it next.
A schedule in code has a record for each timing, since two versions of the code may run side by side. Its score is
infinite, so that only the housekeepers that declare it ever look at it.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from forkfetch.protocol import browsing
from forkfetch.protocol.browsing import Bookmark, Reader
from forkfetch.protocol.enqueue import EnqueueOptions, PreparedJob, ScheduleTick, enqueue_each
from forkfetch.protocol.header import new_token
from forkfetch.protocol.payloads import Payload, encode, new_jid
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_SET = Script("scripts/schedules", "set")
_REMOVE = Script("scripts/schedules", "remove")
_RETIRE = Script("scripts/schedules", "retire")
_PUT_OFF = Script("scripts/schedules", "put_off")

CODE_VERSION = "code"  # A record in code keeps its timing, and each master brings its own job, so none is outdated.

_SEPARATOR = "\n"  # No run-time schedule has this in its name.
_NEVER = 2.0**40  # JSON has no infinity, and that score is for the schedules in code.
_FIELDS = ("version", "expression", "tz", "began", "last", "job", "retired", "kept_by", "other_jobs")


class Template(msgspec.Struct):
    """A job as it was prepared once, for a process that lacks its code. `chosen` is what its `using` set."""

    payload: Raw
    options: EnqueueOptions
    chosen: dict[str, Any] = {}

    def new_job(self) -> PreparedJob:
        old, jid, now = Payload(bytes(self.payload)), new_jid(), time.time()
        header = old.header and old.header._replace(token=old.header.token and new_token(), jid=jid).written()
        enqueued_at = now if "enqueued_at" in old.fields else None
        text = old.edited(forkfetch=header, jid=jid, created_at=now, enqueued_at=enqueued_at)
        return PreparedJob(text, self.options.queue, jid, msgspec.structs.replace(self.options, jid=jid))


class StoredSchedule(NamedTuple):
    """`last` is the schedule's last tick or, before the first, when it `began`.

    A schedule in code is `retired_by` a master of its app that lacks it. It is `kept_by` the masters that declared it
    then, which still fire it. `other_jobs` are some names by which to know its app.
    """

    id: str
    version: str
    expression: str
    tz: str
    began: float
    last: float
    job: Template
    retired_by: str | None
    kept_by: list[str]
    other_jobs: list[str]

    @property
    def is_retired(self) -> bool:
        return self.retired_by is not None

    @property
    def name(self) -> str:
        return self.id.rsplit(_SEPARATOR, 2)[0]


class Tick(NamedTuple):
    schedule: StoredSchedule
    at: float
    job: PreparedJob


def id_in_code(name: str, expression: str, tz: str) -> str:
    return _SEPARATOR.join((name, expression, tz))


def is_in_code(id: str) -> bool:
    return _SEPARATOR in id


def store(connection: Connection, name: str, expression: str, tz: str, first_in: float, job: Template) -> None:
    """Set a run-time schedule, whose first tick is in `first_in` seconds."""
    request = {"id": name, "version": new_jid(), "expression": expression, "tz": tz, "first_in": first_in}
    connection.run(_SET, request, encode(job))


def declare(connection: Connection, name: str, expression: str, tz: str, job: Template, other_jobs: list[str]) -> None:
    request = {"id": id_in_code(name, expression, tz), "version": CODE_VERSION, "expression": expression, "tz": tz}
    connection.run(_SET, request, encode(job), encode(other_jobs))


def remove(connection: Connection, name: str) -> bool:
    """Remove a run-time schedule."""
    return not is_in_code(name) and bool(connection.run(_REMOVE, {"id": name}))


def retire(connection: Connection, id: str, by: str, kept_by: list[str]) -> None:
    connection.run(_RETIRE, {"id": id, "identity": by}, encode(kept_by))


def reinstate(connection: Connection, id: str) -> None:
    connection.call("HDEL", connection.keys.schedule_record + id, "retired", "kept_by")


def fire(connection: Connection, ticks: Sequence[Tick]) -> list[bytes | StoreError]:
    """Claim each tick and enqueue its job. Returns for each the jid that holds its lock, b"", or Redis's refusal."""
    for schedule, at, job in ticks:
        job.options = job.options or EnqueueOptions(job.queue, job.jid, "")
        job.options.tick, job.options.schedule = at, ScheduleTick(schedule.id, schedule.version)
    outcomes: dict[int, bytes | StoreError] = {}
    enqueue_each(connection, [tick.job for tick in ticks], outcomes)
    return [outcomes[position] for position in range(len(ticks))]


def put_off(connection: Connection, looks: Sequence[tuple[str, StoredSchedule | None, float]]) -> None:
    """Say when to look at run-time schedules next. Each comes with its name and its record as that was read."""
    request = [
        {"id": name, "at": min(moment, _NEVER)} | ({"version": record.version} if record else {})
        for name, record, moment in looks
    ]
    connection.run(_PUT_OFF, {"looks": request})


def due(connection: Connection, now: float, most: int) -> list[str]:
    names = connection.call("ZRANGEBYSCORE", connection.keys.schedules, "-inf", now, "LIMIT", 0, most)
    return [name.decode() for name in names]


def names(connection: Connection, after: Bookmark | None) -> tuple[list[str], Bookmark | None]:
    """Some run-time schedules, soonest first, and where to go on."""
    ids, cursor = browsing.names(connection, Reader(connection.keys.schedules, "earliest"), after)
    found = [id for id in ids if not is_in_code(id)]
    return found, cursor if found == ids else None


def in_code(connection: Connection) -> list[StoredSchedule]:
    ids = connection.call("ZRANGEBYSCORE", connection.keys.schedules, "+inf", "+inf")
    return [record for record in read(connection, [id.decode() for id in ids]) if record]


def _record(id: str, reply: list[Any] | StoreError) -> StoredSchedule | None:
    if isinstance(reply, StoreError) or None in reply[:-3]:
        return None
    version, expression, tz, began, last, job, retired, *lists = reply
    try:
        texts, template = (version.decode(), expression.decode(), tz.decode()), msgspec.json.decode(job, type=Template)
        kept_by, other_jobs = (msgspec.json.decode(each or b"[]", type=list[str]) for each in lists)
        retired_by = retired and retired.decode()
        return StoredSchedule(id, *texts, float(began), float(last), template, retired_by, kept_by, other_jobs)
    except ValueError:
        return None


def read(connection: Connection, ids: Sequence[str]) -> list[StoredSchedule | None]:
    """None stands for a record that is gone or damaged."""
    commands = (("HMGET", connection.keys.schedule_record + id, *_FIELDS) for id in ids)
    return [_record(id, reply) for id, reply in zip(ids, connection.try_each_unless_away(commands), strict=True)]
