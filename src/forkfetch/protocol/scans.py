"""Going through SCAN and its kin. A cursor means nothing to another server, where it would skip entries."""

from collections.abc import Callable, Iterator
from typing import Any

from forkfetch.redis import Connection

_PAGE_BYTES = 4 * 1024 * 1024


def next_count(count: int, size: int, most: int) -> int:
    """Pages start small, and grow only as far as the size of their jobs allows."""
    return max(min(most, 8 * count, count * _PAGE_BYTES // max(size, 1)), 1)


def pages(connection: Connection, read: Callable[[str], list[Any]]) -> Iterator[list[Any]]:
    """`read` takes a cursor, and gives the next and then its page. On a new connection it starts again."""
    cursor, opened = "0", 0
    while True:
        next_cursor, *page = read(cursor)
        is_sound, opened = cursor == "0" or opened == connection.times_opened, connection.times_opened
        yield page
        if is_sound and next_cursor == b"0":
            return
        cursor = next_cursor.decode() if is_sound else "0"


def members(connection: Connection, key: str | bytes, count: int, scan: str = "ZSCAN") -> Iterator[list[bytes]]:
    """A sorted set's members or a hash's fields, in pages. One may come twice."""
    for [found] in pages(connection, lambda cursor: connection.call(scan, key, cursor, "COUNT", count)):
        yield found[::2]


def keys(connection: Connection, pattern: str, kind: str | None = None) -> Iterator[bytes]:
    """Those of the one server that this is connected to. One may come twice."""
    options = "MATCH", pattern, "COUNT", 2000, *(("TYPE", kind) if kind else ())
    for [found] in pages(connection, lambda cursor: connection.call("SCAN", cursor, *options)):
        yield from found


def has_few_keys(connection: Connection) -> bool:
    """Whether one short step goes through them all."""
    return bool(connection.call("SCAN", 0, "MATCH", connection.keys.nothing, "COUNT", 20_000)[0] == b"0")
