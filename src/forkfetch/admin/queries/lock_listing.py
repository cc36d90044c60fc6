"""What an operator reads of the unique locks."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.protocol import browsing
from forkfetch.protocol.browsing import Mark, Reader
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_COUNT = Script("search/count_locks")

_MOST_COUNTED = 10_000


class Record(NamedTuple):
    """`args` and `kwargs` are its job's JSON, which may be cut short."""

    digest: str
    jid: str
    name: str
    type: str
    args: str
    kwargs: str
    expires_in: float | None


def count(connection: Connection) -> int:
    return int(connection.run(_COUNT, {"most": _MOST_COUNTED}))


def is_count_estimated(connection: Connection) -> bool:
    return bool(connection.call("ZCARD", connection.keys.locks) > _MOST_COUNTED)


def digests(connection: Connection, after: Mark | None) -> tuple[list[str], Mark | None]:
    """Those whose jobs moved longest ago come first."""
    return browsing.names(connection, Reader(connection.keys.locks, "earliest"), after)


def records(connection: Connection, wanted: Sequence[str]) -> list[Record]:
    """Of those that are held."""
    keys = [connection.keys.lock + digest for digest in wanted]
    fields = connection.pipeline(("HMGET", key, *Record._fields[1:-1]) for key in keys)
    lives = connection.pipeline(("PTTL", key) for key in keys)
    found = []
    for digest, reply, life in zip(wanted, fields, lives, strict=True):
        jid, name, kind, args, kwargs = ((text or b"").decode(errors="ignore") for text in reply)
        if jid and life != -2:
            found.append(Record(digest, jid, name, kind, args, kwargs, life / 1000 if life >= 0 else None))
    return found
