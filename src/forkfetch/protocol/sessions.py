"""A session: the working lists, one for each queue, that a worker fetches onto."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import sha1

from forkfetch.protocol import problems
from forkfetch.protocol.keys import Keys
from forkfetch.protocol.moves import Guard
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.working_lists import Held
from forkfetch.redis import Connection

_OPEN = Script("workers/open_session")
_RESUME = Script("workers/resume_session")
_SEAL = Script("workers/seal_session")
_CLOSE = Script("workers/close_session")


class Session:
    def __init__(self, keys: Keys, identity: str, serial: str, queues: Sequence[str]) -> None:
        self.identity = identity
        self.serial = serial
        self._queues = queues
        self.prefix = f"{keys.working}{identity}:{serial}:"
        self._holders = f"{keys.working}{identity}:{serial}/"
        self.names = identity.encode(), serial.encode(), self.prefix.encode()  # As each exchange sends them.

    def place(self, position: int) -> Place:
        return Place("working", self.prefix + self._queues[position], self._queues[position])

    def holder(self, row: int) -> str:
        """The name under which the run in that row holds its permits."""
        return f"{self._holders}{row}"

    @cached_property
    def places(self) -> list[Place]:
        return [self.place(position) for position in range(len(self._queues))]

    @property
    def _request(self) -> dict[str, object]:
        return {"identity": self.identity, "session": self.serial, "lists": self.places, "holders": self._holders}

    def open(self, connection: Connection, last_exchange: int) -> bool:
        """False if the master is not registered, in which case nothing may be fetched."""
        return bool(connection.run(_OPEN, self._request | {"last": last_exchange}))

    def resume(self, connection: Connection, number: int, running: Iterable[bytes], holding: list[str]) -> bool:
        """As `open`, but it keeps the jobs `running` and the permits of `holding`, and gives back all else."""
        hashes = [sha1(text, usedforsecurity=False).hexdigest() for text in running]
        kept = {"number": number, "running": hashes, "holding": holding}
        return bool(problems.run(connection, _RESUME, self._request | kept))

    def seal(self, connection: Connection) -> tuple[int | None, list[Held]]:
        """Let no more jobs in, and free its runs' permits. Returns the last fetch's number, and the lists with jobs."""
        fetch_number, *lengths = problems.run(connection, _SEAL, self._request)
        held = [Held(self.place(position), length) for position, length in lengths]
        return None if fetch_number is None else int(fetch_number), held

    def close(self, connection: Connection) -> bool:
        return bool(problems.run(connection, _CLOSE, self._request))

    def holds_jobs(self, connection: Connection) -> bool:
        return bool(connection.call("EXISTS", *(place.key for place in self.places)))

    def still_at(self, fetch_number: int) -> Guard:
        """A later fetch may hold another job with the same bytes."""
        return Guard(None, self.identity, self.serial, str(fetch_number))
