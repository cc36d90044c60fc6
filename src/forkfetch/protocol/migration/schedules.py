"""Gives each schedule in code a record. Formats 1 and 2 kept those schedules in four keys of their own.

A schedule leaves the old hash only after its record is whole, and no field of a record is overwritten. So the schedule
goes on from its last tick, wherever this is killed. Its job is copied as it is, and converted with those of the others.
"""

import contextlib
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from forkfetch.api.schedules import read_timing
from forkfetch.protocol import scans, schedules
from forkfetch.redis import Connection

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


def migrate(connection: Connection) -> Iterator[tuple[str, ValueError]]:
    """Yields each entry that it cannot read, and so has left in place, with the reason."""
    old = _OldKeys(connection.keys.prefix)
    for fields in scans.members(connection, old.ticks, _STEP, "HSCAN"):
        for field in fields:
            try:
                _give_record(connection, old, field)
            except ValueError as error:
                yield f"The field {field!r} of {old.ticks}", error
    connection.call("DEL", old.beginnings, old.jobs, old.retired)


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
        record["job"] = bytes(declared.job)
    if is_retired:
        record["retired"] = 1
    id, keys = schedules.id_in_code(name, expression, tz), connection.keys
    writes = [("HSETNX", keys.schedule_record + id, *each) for each in record.items()]
    connection.pipeline([*writes, ("ZADD", keys.schedules, "+inf", id)])
    connection.call("HDEL", old.ticks, field)


def _guess_beginning(expression: str, tz: str, last: float) -> float:
    """Format 1 kept one time, which is either a tick or when the schedule began."""
    with contextlib.suppress(ValueError):  # This host may lack the time zone.
        if read_timing(expression, tz).next_after(last - 1) == last:
            return 0
    return last
