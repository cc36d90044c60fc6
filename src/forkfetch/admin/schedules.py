"""Schedules, whether the code declares them or they were set at run time."""

import math
from collections.abc import Iterator

import msgspec

from forkfetch.admin import paging
from forkfetch.admin.job_info import JobInfo
from forkfetch.api.schedules import OVERDUE_SECONDS, Interval, read_timing
from forkfetch.protocol import schedules, stats
from forkfetch.protocol.browsing import Bookmark
from forkfetch.protocol.places import Place
from forkfetch.protocol.schedules import StoredSchedule, Template
from forkfetch.protocol.search import Found
from forkfetch.redis import Connection
from forkfetch.redis.pool import Pool

LOCKED_OUT = "another job holds its unique lock."


class ScheduleInfo(msgspec.Struct, frozen=True):
    """It has `every`, in seconds, or else `cron` and `tz`. `job` is like each one that it enqueues, but for its jid.

    `last_at` is None if it has never ticked.
    `next_at` is None if it never fires again, or this host lacks its time zone.
    """

    name: str
    job: JobInfo
    every: float | None
    cron: str | None
    tz: str | None
    last_at: float | None
    next_at: float | None
    overdue: bool
    in_code: bool


class CronInfo(msgspec.Struct, frozen=True):
    """`last_at` is its last tick or, unless it `has_run`, when a master first saw it."""

    name: str
    expression: str
    tz: str
    last_at: float
    next_at: float
    has_run: bool = True
    overdue: bool = False


def _info(record: StoredSchedule, now: float) -> ScheduleInfo:
    name, job = record.name, JobInfo("scheduled", Found(Place("schedule", ""), bytes(record.job.payload), None))
    last_at, in_code = None if record.last == record.began else record.last, schedules.is_in_code(record.id)
    try:
        timing = read_timing(record.expression, record.tz)
    except ValueError:
        return ScheduleInfo(name, job, None, record.expression, record.tz, last_at, None, False, in_code)
    tick = timing.next_after(record.last)
    next_at, overdue = tick if tick < math.inf else None, tick < now - OVERDUE_SECONDS
    if isinstance(timing, Interval):
        return ScheduleInfo(name, job, timing.seconds, None, None, last_at, next_at, overdue, in_code)
    return ScheduleInfo(name, job, None, timing.expression, timing.tz, last_at, next_at, overdue, in_code)


def _current(connection: Connection) -> dict[str, StoredSchedule]:
    """For each schedule in code, the record by which it ticks, or would tick if its master were running."""
    masters = [each.identity for each in stats.processes(connection, with_work=False) if each.entry]
    running = {id for ids in stats.declared_crons(connection, masters) for id in ids}
    current = [record for record in schedules.in_code(connection) if record.id in running or not record.is_retired]
    current.sort(key=lambda record: (record.id in running, not record.is_retired, record.last))
    return {record.name: record for record in current}


def in_code(connection: Connection) -> list[ScheduleInfo]:
    now = stats.time(connection)
    found = (_info(record, now) for record in _current(connection).values())
    return sorted(found, key=lambda each: (each.next_at or math.inf, each.name))


def cron_infos(connection: Connection) -> list[CronInfo]:
    now, found = stats.time(connection), []
    for name, record in _current(connection).items():
        if (info := _info(record, now)).next_at is not None:
            times = record.last, info.next_at, info.last_at is not None, info.overdue
            found.append(CronInfo(name, record.expression, record.tz, *times))
    return sorted(found, key=lambda cron: (cron.next_at, cron.name))


def _record(connection: Connection, name: str) -> StoredSchedule | None:
    return schedules.read(connection, [name])[0] or _current(connection).get(name)


def template(connection: Connection, name: str) -> Template | None:
    return record.job if (record := _record(connection, name)) else None


def find(connection: Connection, name: str) -> ScheduleInfo | None:
    return _info(record, stats.time(connection)) if (record := _record(connection, name)) else None


def set_at_run_time(
    connection: Connection, text: str, after: Bookmark | None
) -> tuple[list[ScheduleInfo], Bookmark | None]:
    """Some that have `text` in their names, in any letter case."""
    names, cursor = schedules.names(connection, after)
    if not (names := [name for name in names if text.lower() in name.lower()]):
        return [], cursor
    now = stats.time(connection)
    return [_info(record, now) for record in schedules.read(connection, names) if record], cursor


def listed(pool: Pool) -> Iterator[ScheduleInfo]:
    yield from pool.read(in_code)
    yield from paging.once_each(paging.paged(pool, set_at_run_time, ""), lambda each: each.name)
