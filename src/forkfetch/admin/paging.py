"""Lists that are read a step at a time. A step takes a cursor last, and gives its rows and the next cursor."""

import base64
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from forkfetch.redis.pool import Pool

T = TypeVar("T")
C = TypeVar("C")

LONGEST_SEARCH = 0.5  # Seconds, for one page.


def as_text(cursor: object) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


def from_text(text: str, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(text.strip() + "=="), type=kind)
    except (ValueError, RecursionError):
        raise ValueError(f"{text[:40]!r} is not a position in this list.") from None


def paged(pool: Pool, step: Callable[..., tuple[list[T], C | None]], *args: object) -> Iterator[T]:
    """No connection is held between steps."""
    cursor = None
    while True:
        found, cursor = pool.read(step, *args, cursor)
        yield from found
        if cursor is None:
            return


def once_each(rows: Iterator[T], name: Callable[[T], str]) -> Iterator[T]:
    """For a list whose rows can move to its end while it is read."""
    seen = set()
    for row in rows:
        if name(row) not in seen:
            seen.add(name(row))
            yield row


def one_page(
    pool: Pool, step: Callable[..., tuple[list[T], C | None]], *args: object, cursor: C | None, least: int
) -> tuple[list[T], C | None]:
    """It has fewer rows only at the list's end, or if the time for a search is up."""
    rows, deadline = list[T](), time.monotonic() + LONGEST_SEARCH
    while True:
        found, cursor = pool.read(step, *args, cursor)
        rows += found
        if cursor is None or len(rows) >= least or time.monotonic() > deadline:
            return rows, cursor
