"""Reading a working list that its worker cannot empty, in pieces of a bounded size."""

from dataclasses import dataclass
from typing import NamedTuple

from forkfetch.protocol import problems
from forkfetch.protocol.moves import Guard
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.system._table import MAX_FETCH

_READ = Script("scripts/sessions", "read_list")
_GIVE_BACK_UNREAD = Script("scripts/sessions", "give_back_unread")

_FETCH_BYTES = 1024 * 1024  # A fetch stops at the job that takes it past this.
SMALL_LIST_BYTES = 512 * 1024


class Held(NamedTuple):
    """A working list that has jobs."""

    place: Place
    length: int

    @classmethod
    def read(cls, key: bytes, queue: bytes, length: int) -> "Held":
        return cls(Place("working", key.decode(), queue.decode()), length)


class TooLarge(Exception):
    """The lists are more than their reader may take in."""


@dataclass
class ListReader:
    """It reads no job over `largest` bytes. Without that it reads only a little in all, and then raises TooLarge."""

    largest: int | None = None
    _bytes_left: int = SMALL_LIST_BYTES

    def check_count(self, jobs: int) -> None:
        if jobs > MAX_FETCH and not self.largest:
            raise TooLarge

    def _read(self, connection: Connection, place: Place, most_bytes: int, skip: int) -> tuple[int, list[bytes]]:
        most_bytes = most_bytes if self.largest else self._bytes_left
        sizes = {"most_jobs": MAX_FETCH, "most_bytes": most_bytes, "largest": self.largest or most_bytes}
        length, jobs = connection.run(_READ, {"key": place.key, "skip": skip, **sizes})
        self._bytes_left -= sum(map(len, jobs))
        return length, jobs

    def piece(self, connection: Connection, place: Place, guard: Guard, skip: int) -> tuple[int, list[bytes]]:
        """How many jobs follow the newest `skip`, and some of those, newest first.

        If the first is too large to read, there are none, and that job has been given back as it is.
        """
        length, jobs = self._read(connection, place, _FETCH_BYTES, skip)
        if len(jobs) < length and not self.largest:
            raise TooLarge
        if length > 0 and not jobs:
            problems.run(connection, _GIVE_BACK_UNREAD, {"source": place, "largest": self.largest, "guard": guard})
        return length, jobs

    def of_fetch(self, connection: Connection, place: Place) -> list[bytes]:
        """All that is left of one fetch, newest first; or nothing, if that is one large job."""
        length, jobs = self._read(connection, place, (self.largest or 0) + _FETCH_BYTES, 0)
        if len(jobs) < length > 1 and not self.largest:
            raise TooLarge
        return jobs
