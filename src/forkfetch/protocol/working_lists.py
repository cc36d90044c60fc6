"""Reading a working list that its worker cannot empty, in pieces of a bounded size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from forkfetch.protocol import problems
from forkfetch.protocol.moves import Guard
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.system._progress import MAX_FETCH

_READ = Script("workers/read_list")
_GIVE_BACK_UNREAD = Script("workers/give_back_unread")

_FETCH_BYTES = 1024 * 1024  # A fetch stops at the job that takes it past this.
SMALL_LIST_BYTES = 512 * 1024


class Held(NamedTuple):
    """A working list that has jobs. `suspect` is the jid of one that ran as the suspect."""

    place: Place
    length: int
    suspect: str | None = None


class TooLarge(Exception):
    """The list is more than its reader may take in."""


@dataclass(frozen=True)
class ListReader:
    """It reads no job over `largest` bytes. Without that it reads only small lists, and else raises TooLarge."""

    largest: int | None = None

    def _read(self, connection: Connection, place: Place, most_bytes: int) -> tuple[int, list[bytes]]:
        most_bytes = most_bytes if self.largest else SMALL_LIST_BYTES
        request = {
            "key": place.key,
            "most_jobs": MAX_FETCH,
            "most_bytes": most_bytes,
            "largest": self.largest or most_bytes,
        }
        length, jobs = connection.run(_READ, request)
        return length, jobs

    def pieces(self, connection: Connection, place: Place, guard: Guard) -> Iterator[list[bytes]]:
        """Newest first. Move each piece off the list before asking for the next; it ends if that did not work."""
        last_length = math.inf
        while True:
            length, jobs = self._read(connection, place, _FETCH_BYTES)
            if not 0 < length < last_length:
                return
            if len(jobs) < length and not self.largest:
                raise TooLarge
            last_length, is_all = length, len(jobs) == length
            if jobs:
                yield jobs
                jobs.clear()
            else:
                problems.run(connection, _GIVE_BACK_UNREAD, {"source": place, "largest": self.largest, "guard": guard})
            if is_all:
                return

    def of_fetch(self, connection: Connection, place: Place) -> list[bytes]:
        """All that is left of one fetch, newest first; or nothing, if that is one large job."""
        length, jobs = self._read(connection, place, (self.largest or 0) + _FETCH_BYTES)
        if len(jobs) < length > 1 and not self.largest:
            raise TooLarge
        return jobs
