"""Limits of formats 1 and 2: one with no name went by its position, and its waiters of every queue were together."""

import math
import re
from collections.abc import Iterator, Mapping

from forkfetch.api.definition import Definition
from forkfetch.api.limit_ids import kind_of
from forkfetch.protocol import batches, lanes, scans
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_RENAME = Script("scripts/old_limits", "rename_starts")
_MOVE = Script("scripts/old_limits", "move_waiters")

_BY_POSITION = re.compile(r"(concurrency|rate/\S+s) (.+?)#(\d+)( .*)?", re.DOTALL)
_STEP = 100


def new_id(old: str, jobs: Mapping[str, Definition]) -> str:
    """The upgrade may have changed the job's list too, so it takes the limit of that kind nearest to that position."""
    if not (parts := _BY_POSITION.fullmatch(old)):
        return old
    kind, name, position, key = parts.groups("")
    if any(rule.name == f"{name}#{position}" for job in jobs.values() for rule in job.limits):
        return old
    if not key:
        return f"{kind} {name}()"
    declared = zip(jobs[name].limits, jobs[name].limits_without_keys, strict=True) if name in jobs else ()
    alike = [
        (abs(at - int(position)), limit.id + key)
        for at, (rule, limit) in enumerate(declared)
        if kind_of(limit.per) == kind and rule.key is not None and not rule.name
    ]
    return min(alike)[1] if alike else old


def rename_starts(connection: Connection, keys: list[bytes], jobs: Mapping[str, Definition]) -> None:
    """Of rates. The permits of a Concurrency belong to workers that have stopped."""
    ids = (key.decode(errors="replace").removeprefix(connection.keys.permits) for key in keys)
    connection.run(_RENAME, {"ids": {old: new for old in ids if (new := new_id(old, jobs)) != old}})


def move_waiters(connection: Connection, jobs: Mapping[str, Definition]) -> Iterator[None]:
    """Yields after each short step."""
    keys = connection.keys
    for page in scans.members(connection, keys.limits, _STEP):
        for old in map(bytes.decode, page):
            new = new_id(old, jobs)
            for lane in (None, *lanes.in_turn(connection, keys.waiting_turns + old)):
                key = f"{keys.waiting}{lane}:{old}" if lane else keys.waiting + old
                request = {"old": old, "new": new, "key": key, "lane": lane or False}
                while entries := connection.call("ZRANGE", key, 0, _STEP - 1):
                    for chunk, _ in batches.chunks(entries):
                        connection.run(_MOVE, request, *_parts(chunk, jobs))
                    yield
            connection.run(_MOVE, {"old": old, "new": new, "is_last": True})
            yield


def converted(job: Payload, jobs: Mapping[str, Definition]) -> Payload:
    """A job that waits or has been woken was placed by its first wait, and is to be placed by its enqueue."""
    old, waited_at = job.get("waiting_on", str), job.timestamp("waiting_since")
    if not (old and waited_at and job.has_jid) or "waited_at" in job.fields:
        return job
    since = min(waited_at, job.timestamp("enqueued_at") or math.inf)
    return Payload(job.edited(waiting_on=new_id(old, jobs), waited_at=waited_at, waiting_since=since))


def _parts(entries: list[bytes], jobs: Mapping[str, Definition]) -> Iterator[bytes]:
    for entry in entries:
        text = entry.partition(b"\n")[2] or entry
        job = (old := readable(text)) and converted(old, jobs)
        yield from (entry, job.text, b"%r" % job.timestamp("waiting_since")) if job else (entry, text, b"")
