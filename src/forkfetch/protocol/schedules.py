"""Schedules that are set at run time."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from forkfetch.protocol import browsing
from forkfetch.protocol.browsing import Mark, Reader
from forkfetch.protocol.enqueue import EnqueueOptions, PreparedJob
from forkfetch.protocol.payloads import Payload, encode, new_jid
from forkfetch.protocol.header import new_token
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_SET = Script("scripts/schedules", "set")
_REMOVE = Script("scripts/schedules", "remove")
_PUT_OFF = Script("scripts/schedules", "put_off")

_FIELDS = ("version", "expression", "tz", "last", "job", "began")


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


class Record(NamedTuple):
    """`last` is its last tick or, before the first, when it `began`."""

    version: str
    expression: str
    tz: str
    last: float
    job: Template
    began: float | None


def store(connection: Connection, name: str, expression: str, tz: str, first_in: float, job: Template) -> None:
    request = {"name": name, "version": new_jid(), "expression": expression, "tz": tz, "first_in": first_in}
    connection.run(_SET, request, encode(job))


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.run(_REMOVE, {"name": name}))


def put_off(connection: Connection, name: str, version: str | None, until: float) -> None:
    connection.run(_PUT_OFF, {"name": name, "until": until} | ({"version": version} if version else {}))


def due(connection: Connection, now: float, most: int) -> list[str]:
    names = connection.call("ZRANGEBYSCORE", connection.keys.schedules, "-inf", now, "LIMIT", 0, most)
    return [name.decode() for name in names]


def names(connection: Connection, after: Mark | None) -> tuple[list[str], Mark | None]:
    """Some, soonest first, and where to go on."""
    return browsing.names(connection, Reader(connection.keys.schedules, "earliest"), after)


def _record(reply: list[Any] | StoreError) -> Record | None:
    if isinstance(reply, StoreError) or None in reply[:-1]:
        return None
    version, expression, tz, last, job, began = reply
    try:
        template = msgspec.json.decode(job, type=Template)
        return Record(version.decode(), expression.decode(), tz.decode(), float(last), template, began and float(began))
    except ValueError:
        return None


def read(connection: Connection, wanted: Sequence[str]) -> list[Record | None]:
    """None for one that is gone or damaged."""
    commands = (("HMGET", connection.keys.schedule_record + name, *_FIELDS) for name in wanted)
    return [_record(reply) for reply in connection.try_each_unless_away(commands)]
