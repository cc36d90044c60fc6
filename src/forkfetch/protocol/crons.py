"""The records of the schedules that the code declares. Redis keeps one for each timing that a job has ever had."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from forkfetch.protocol.payloads import encode
from forkfetch.protocol.schedules import Template
from forkfetch.protocol.stats import pairs
from forkfetch.redis import Connection


class _Declared(msgspec.Struct):
    expression: str
    tz: str
    job: Template


class Record(NamedTuple):
    """`last` is its last tick or, before the first, when it `began`. An earlier release leaves no `began` or `job`.

    One `is_latest` if the master that started last with that job has it, and `is_retired` if such a one lacks it.
    """

    field: str
    name: str
    expression: str
    tz: str
    last: float
    began: float | None
    job: Template | None
    is_latest: bool
    is_retired: bool


def field(name: str, expression: str, tz: str) -> str:
    """A changed schedule starts a new record, so that it owes nothing from the past."""
    return encode([name, expression, tz]).decode()


def declare(connection: Connection, name: str, expression: str, tz: str, job: Template, replaces: bool) -> None:
    text = encode(_Declared(expression, tz, job))
    connection.call("HSET" if replaces else "HSETNX", connection.keys.cron_jobs, name, text)


def records(connection: Connection) -> list[Record]:
    keys = connection.keys
    hashes = (("HGETALL", key) for key in (keys.cron, keys.cron_began, keys.cron_jobs))
    *replies, retired = connection.pipeline([*hashes, ("SMEMBERS", keys.cron_retired)])
    (ticks, beginnings, jobs), found = map(pairs, replies), []
    for each, last in ticks.items():
        name, expression, tz = msgspec.json.decode(each, type=tuple[str, str, str])
        declared = msgspec.json.decode(jobs.get(name.encode(), b"null"), type=_Declared | None)
        began, job = float(beginnings[each]) if each in beginnings else None, declared.job if declared else None
        is_latest = declared is not None and (declared.expression, declared.tz) == (expression, tz)
        found.append(Record(each.decode(), name, expression, tz, float(last), began, job, is_latest, each in retired))
    return found


def retire_others(connection: Connection, own: Collection[str], jobs: Collection[str], queues: Collection[str]) -> None:
    """Mark the records that a master with these jobs and queues would have among its `own`, were they in the code.

    A record is never removed: an older master may still tick by it, and another app's master may have it.
    """
    for record in records(connection):
        is_ours = record.job is None or record.name in jobs or record.job.options.queue in queues
        if is_ours and record.is_retired == (record.field in own):
            connection.call("SREM" if record.is_retired else "SADD", connection.keys.cron_retired, record.field)
