"""What a job's record says of it or, once the job has ended, its result."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.errors import JobFailed
from forkfetch.protocol import records
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, StoreError, Unavailable

_AWAIT = Script("scripts/jobs", "await")

Status = Literal["scheduled", "queued", "running", "retrying", "succeeded", "dead", "cancelled", "expired", "unknown"]

PENDING = frozenset(("scheduled", "queued", "running", "retrying"))


class _Head(NamedTuple):
    status: Status
    name: str
    error_class: str | None = None
    error_message: str | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


class Report(NamedTuple):
    """`value` is an ended job's result, or why it has none."""

    status: Status
    name: str
    value: bytes
    error_class: str | None = None
    error_message: str | None = None

    def failure(self, message: str) -> JobFailed:
        return JobFailed(message, error_class=self.error_class, error_message=self.error_message)


def _report(connection: Connection, jid: str, stored: bytes | None, result: bytes | None) -> Report:
    record = records.parse(stored)
    if record and record.state == "dead" and result is None:  # It may have been retried between the two reads.
        record = records.parse(connection.call("HGET", connection.keys.records, jid))
    if record and record.state != "dead" and (record.token or record.details.ttl):
        return Report(record.state, record.details.name, b"")
    if result is None:
        return Report("unknown", "", b"")
    head, _, value = result.partition(b"\n")
    status, name, error_class, error_message = _decode_head(head)
    return Report(status, name, value, error_class, error_message)


def read_each(connection: Connection, jids: Sequence[str]) -> list[Report | StoreError]:
    """In one round trip. A read that Redis refuses has its error for a report."""
    keys = connection.keys
    # The records come first, since an ending writes the result and then deletes the record.
    reads = (b"HMGET", keys.records, *jids), *((b"GET", keys.result + jid) for jid in jids)
    stored, *results = connection.try_each_unless_away(reads)
    if isinstance(stored, StoreError):
        return [stored] * len(jids)
    return [
        result if isinstance(result, StoreError) else _report(connection, jid, record, result)
        for jid, record, result in zip(jids, stored, results, strict=True)
    ]


def read(connection: Connection, jid: str) -> Report:
    [report] = read_each(connection, [jid])
    if isinstance(report, StoreError):
        raise report
    return report


def wait_for_end(connection: Connection, jid: str, seconds: float) -> None:
    """Return when the job ends, or after `seconds`. The item that says so stays in place for other callers."""
    key = connection.keys.ended + jid
    try:
        if connection.run(_AWAIT, {"jid": jid}):
            block = "BLMOVE", key, key, "LEFT", "LEFT", f"{max(seconds, 0.01):.3f}"
            connection.call(*block, timeout=seconds + connection.timeout)
    except Unavailable:
        raise
    except Refused:  # A full Redis refuses BLMOVE.
        time.sleep(min(seconds, 1))
