"""What an operator reads of the unique locks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from forkfetch.protocol import browsing, stats
from forkfetch.protocol.browsing import Bookmark, Reader
from forkfetch.protocol.locks import Label
from forkfetch.redis import Connection


class HeldLock(NamedTuple):
    digest: str
    jid: str
    label: Label
    expires_in: float | None


def count(connection: Connection, now: float) -> int:
    return int(connection.call("ZCOUNT", connection.keys.locks, now, "+inf"))


def digests(connection: Connection, after: Bookmark | None) -> tuple[list[str], Bookmark | None]:
    """The first to lapse comes first. Those with no ttl come last, oldest first."""
    # Locks that have lapsed stay listed until the reaper comes.
    after = after or Bookmark("", 0, stats.time(connection))
    return browsing.names(connection, Reader(connection.keys.locks, "earliest"), after)


def held(connection: Connection, wanted: Sequence[str]) -> Iterator[HeldLock]:
    keys = [connection.keys.lock + digest for digest in wanted]
    locks = connection.pipeline(("GET", key) for key in keys)
    lives = connection.pipeline(("PTTL", key) for key in keys)
    for digest, lock, life in zip(wanted, locks, lives, strict=True):
        if lock and life != -2:
            label, _, jid = lock.decode().partition("\n")
            yield HeldLock(digest, jid, msgspec.json.decode(label, type=Label), life / 1000 if life >= 0 else None)
