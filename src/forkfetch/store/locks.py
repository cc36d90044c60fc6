"""The reaper's calls."""

from collections.abc import Iterator, Sequence

from forkfetch.store.connection import Connection
from forkfetch.store.places import Place
from forkfetch.store.scripts import Script

_LEASE = Script("locks/reaper_lease")
_LIVE_DIGESTS = Script("locks/live_digests")
_REAP = Script("locks/reap_locks")
_REAP_AT_ONCE = Script("locks/reap_at_once")

_WHOLE_WORKING_LIST = 20_000  # More than a worker has room for.
_PAGE_BYTES = 4 * 1024 * 1024

Freed = list[tuple[str, str]]  # The jid and job name of each lock.


def _freed(reply: list[list[bytes]]) -> Freed:
    return [(jid.decode(), name.decode()) for jid, name in reply]


def take_lease(connection: Connection, identity: str, seconds: float) -> float | None:
    """Redis's time, if this master may reap."""
    now = connection.run(_LEASE, {"identity": identity, "seconds": seconds})
    return None if now is None else float(now)


def live_digests(connection: Connection, place: Place, most: int) -> Iterator[list[bytes]]:
    """Pages start small, and grow only as far as the size of their jobs allows.

    A working list is read in one. Its jobs leave from the middle, which would pull others behind the cursor.
    """
    cursor, count = b"", _WHOLE_WORKING_LIST if place.kind == "working" else 1
    while cursor != b"0":
        request = {"key": place.key, "cursor": cursor.decode() or "0", "count": count}
        cursor, digests, size = connection.run(_LIVE_DIGESTS, request)
        count = max(min(most, 8 * count, count * _PAGE_BYTES // max(size, 1)), 1)
        yield digests


def expired(connection: Connection, digests: Sequence[bytes]) -> list[bytes]:
    present = connection.pipeline(("EXISTS", connection.keys.lock.encode() + digest) for digest in digests)
    return [digest for digest, exists in zip(digests, present, strict=True) if not exists]


def reap(connection: Connection, began: float, digests: Sequence[bytes]) -> Freed:
    return _freed(connection.run(_REAP, {"began": began}, *digests))


def reap_at_once(connection: Connection, count: int, seconds: float) -> Freed | None:
    reply = connection.run(_REAP_AT_ONCE, {"count": count, "seconds": seconds}, timeout=seconds + connection.timeout)
    return None if reply is None else _freed(reply)
