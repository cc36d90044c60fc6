"""A job's record (lua/core/records.lua). docs/protocol.md has its format."""

import re
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol.payloads import Payload

State = Literal["scheduled", "queued", "running", "retrying", "dead"]

_PARTS = re.compile(rb"([0-9a-fA-F]*) \S* (.*)\n([a-z]+) (\S+) (.*)")


class NewRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """For a job that may have come with no record. `lock` is the digest of the lock that its ending frees."""

    name: str
    ttl: float | None = None
    lock: str | None = None


def wanted_for(job: Payload, result_ttl: float | None) -> NewRecord:
    return NewRecord(job.name, result_ttl, lock.digest if (lock := job.lock) and lock.ends_with_job else None)


class Details(msgspec.Struct, gc=False):
    name: str
    ttl: float | None = None


class Record(NamedTuple):
    """`place` is JSON."""

    token: str
    details: Details
    state: State
    moved_at: float
    place: bytes


_decode_details = msgspec.json.Decoder(Details).decode


def parse(text: bytes | None) -> Record | None:
    if (parts := _PARTS.fullmatch(text or b"")) is None:
        return None
    state: State = parts[3].decode()  # type: ignore[assignment]
    return Record(parts[1].decode(), _decode_details(parts[2]), state, float(parts[4]), parts[5])
