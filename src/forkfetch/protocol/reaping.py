"""The reaper's calls."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from forkfetch.logs.logger import log
from forkfetch.protocol import problems, scans
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Forbidden

_LIVE_IDS = Script("reaper/live_ids")
_INDEXED_JOBS = Script("reaper/indexed_jobs")
_REAP_JOBS = Script("reaper/reap_jobs")
_REAP_LOCKS = Script("reaper/reap_locks")
_REAP_AT_ONCE = Script("reaper/reap_at_once")

_WHOLE_WORKING_LIST = 20_000  # More than a worker has room for.

Freed = list[tuple[str, str]]  # The jid and job name of each lock, or each lost job.


def _freed(reply: list[list[bytes]]) -> Freed:
    return [(jid.decode(), name.decode()) for jid, name in reply]


def _unquoted(strings: list[bytes]) -> Iterator[bytes]:
    for each in strings:
        with contextlib.suppress(ValueError):
            yield msgspec.json.decode(each).encode() if b"\\" in each else each[1:-1]


def indexed_jobs(connection: Connection, most: int) -> Iterator[list[bytes]]:
    """Pages of jids. There are no more while an older master is registered."""
    count = 1

    def read(cursor: str) -> list[Any]:
        return connection.run(_INDEXED_JOBS, {"cursor": cursor, "count": count}) or [b"0", [], 0]

    try:
        for jids, size in scans.pages(connection, read):
            count = scans.next_count(count, size, most)
            yield jids
    except Forbidden as error:  # Locks must be reaped all the same.
        log.warning("The reaper cannot look for lost jobs without HSCAN, so their batches stay open. %s", error)


def live_ids(
    connection: Connection, place: Place, most: int, *, wants_jids: bool
) -> Iterator[tuple[list[bytes], Iterator[bytes]]]:
    """Pages of the lock digests, and of the jids and nonces, of the jobs there.

    A working list is read in one. Its jobs leave from the middle, which would pull others behind the cursor.
    """
    count, request = _WHOLE_WORKING_LIST if place.kind == "working" else 1, {"key": place.key, "wants_jids": wants_jids}

    def read(cursor: str) -> list[Any]:
        return list(connection.run(_LIVE_IDS, request | {"cursor": cursor, "count": count}))

    for digests, jids, size in scans.pages(connection, read):
        count = scans.next_count(count, size, most)
        yield digests, _unquoted(jids)


def expired(connection: Connection, digests: Sequence[bytes]) -> list[bytes]:
    present = connection.pipeline(("EXISTS", connection.keys.lock.encode() + digest) for digest in digests)
    return [digest for digest, exists in zip(digests, present, strict=True) if not exists]


def reap_locks(connection: Connection, began: float, digests: Sequence[bytes]) -> Freed:
    return _freed(connection.run(_REAP_LOCKS, {"began": began}, *digests))


def reap_jobs(connection: Connection, began: float, jids: Sequence[bytes], *, are_buried: bool) -> Iterator[Freed]:
    done, request = 0, {"began": began, "are_buried": are_buried}
    while done < len(jids):
        count, ended = problems.run(connection, _REAP_JOBS, request, *jids[done : done + 100])
        done += count
        yield _freed(ended)


def reap_at_once(connection: Connection, count: int, seconds: float) -> Freed | None:
    reply = connection.run(_REAP_AT_ONCE, {"count": count, "seconds": seconds}, timeout=seconds + connection.timeout)
    return None if reply is None else _freed(reply)
