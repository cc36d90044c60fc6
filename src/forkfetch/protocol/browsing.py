"""Reading a list or a sorted set in order, a window at a time, without skipping an entry when others leave it.

Ranks shift as a queue drains. So a reader goes on from the last entry that it saw, which it knows by its digest.
"""

from collections.abc import Collection, Iterator, Sequence
from hashlib import sha1
from itertools import chain, islice
from typing import Annotated, Literal, NamedTuple

import msgspec

from forkfetch.protocol.keys import DIGEST_LENGTH
from forkfetch.protocol.places import PAGE
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_BROWSE = Script("inspect/search", "browse")

STEP = 50

_LAST_RANK = 2**31 - 1
_DRIFT = 250  # How far an entry is first looked for, on either side of where it was seen.

Needles = Sequence[Sequence[str]]


def digest(text: bytes) -> str:
    return sha1(text, usedforsecurity=False).hexdigest()[:DIGEST_LENGTH]


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    """Where an entry was seen. In a sorted set, `rank` counts only the entries that have its score."""

    digest: str
    rank: Annotated[int, msgspec.Meta(ge=0, le=_LAST_RANK)]
    score: float | None


class Entry(NamedTuple):
    rank: int
    text: bytes
    score: bytes | None
    ties_before: int

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(digest(self.text), self.ties_before, None if self.score is None else float(self.score))


class Window(NamedTuple):
    """`last` stands for the last entry that was read, which is at `last_rank`, and need not be among `entries`."""

    entries: list[Entry]
    last: Bookmark | None
    last_rank: int
    has_more: bool
    size: int  # In bytes.
    is_behind: bool  # It held the entry that it was to start behind.
    extent: int  # How many entries there are, or how many have the score.

    @property
    def next(self) -> Bookmark | None:
        return self.last if self.has_more else None


class Reader(NamedTuple):
    """It leaves out the entries that lack `needles` and, given the `kind` of a place, those with tombstones."""

    key: str
    order: Literal["list", "earliest", "latest"]
    needles: Needles = ()
    kind: str | Literal[False] = False

    def at(self, connection: Connection, first: int, count: int, score: float | None = None, **more: object) -> Window:
        request = self._asdict() | {"first": first, "count": count} | more
        if score is not None and self.order != "list":
            request["score_text"] = repr(score)
        extent, is_behind, has_more, size, last, found = connection.run(_BROWSE, request)
        bookmark = last and Bookmark(last[1].decode(), last[3], None if last[2] is None else float(last[2]))
        entries = list(map(Entry._make, found))
        return Window(entries, bookmark, last[0] if last else 0, bool(has_more), size, bool(is_behind), extent)

    def after(self, connection: Connection, bookmark: Bookmark | None, count: int = STEP) -> Window:
        """If the bookmarked entry is gone, it starts again at the front, or at its score. That skips none."""
        if bookmark is None:
            return self.at(connection, 0, count)
        windows = self._towards_front(connection, bookmark.rank, bookmark.score, count, after=bookmark.digest)
        return next((each for each in windows if each.is_behind), None) or self.at(connection, 0, count, bookmark.score)

    def find(self, connection: Connection, bookmarks: Collection[Bookmark], *, nearby: bool = False) -> Iterator[Entry]:
        """The entries of these bookmarks, which share a score, that are still there."""
        missing = {bookmark.digest: True for bookmark in bookmarks}
        furthest = max(bookmarks, key=lambda bookmark: bookmark.rank)
        starts = furthest.rank, _LAST_RANK  # Many may have been put in front of it.
        windows = (self._towards_front(connection, rank, furthest.score, 0, only=missing) for rank in starts)
        for window in islice(chain.from_iterable(windows), 3 if nearby else None):
            yield from (entry for entry in window.entries if missing.pop(digest(entry.text), False))
            if not missing:
                return

    def _towards_front(
        self, connection: Connection, rank: int, score: float | None, beyond: int, **wanted: object
    ) -> Iterator[Window]:
        """Where to look for what was at `rank`. The windows overlap, and follow a queue as it drains."""
        yield (window := self.at(connection, rank, 1 + beyond, score, **wanted))
        end, size = min(rank + _DRIFT, window.extent), 2 * _DRIFT
        while end > 0:
            first = max(end - size, 0)
            yield self.at(connection, first, end - first + STEP + beyond, score, **wanted)
            end, size = first, PAGE


def names(connection: Connection, reader: Reader, after: Bookmark | None) -> tuple[list[str], Bookmark | None]:
    """Some members of a sorted set, and where to go on if there are more."""
    window = reader.after(connection, after)
    return [entry.text.decode() for entry in window.entries], window.next
