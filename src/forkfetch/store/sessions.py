"""A session: the working lists, one for each queue, that a worker fetches onto."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.store.connection import Connection
from forkfetch.store.keys import Keys
from forkfetch.store.moves import Guard
from forkfetch.store.places import Place
from forkfetch.store.scripts import Script

_OPEN = Script("workers/open_session")
_SEAL = Script("workers/seal_session")
_CLOSE = Script("workers/close_session")


class Held(NamedTuple):
    """A working list and its jobs, newest first. `suspect` is the jid of one that ran as the suspect."""

    place: Place
    jobs: list[bytes]
    suspect: str | None = None


class Session:
    def __init__(self, keys: Keys, identity: str, serial: str, queues: Sequence[str]) -> None:
        self.identity = identity
        self.serial = serial
        prefix = f"{keys.working}{identity}:{serial}:"
        self.places = [Place("working", prefix + queue, queue) for queue in queues]
        self.names = identity.encode(), serial.encode(), prefix.encode()  # As each exchange sends them.
        self._request = {"identity": identity, "session": serial, "lists": self.places}

    def open(self, connection: Connection, last_exchange: int) -> bool:
        """False if the master is not registered, in which case nothing may be fetched."""
        return bool(connection.run(_OPEN, self._request | {"last": last_exchange}))

    def seal(self, connection: Connection) -> tuple[int | None, list[Held]]:
        """Let no more jobs in. Returns the number of the last fetch, and the lists that hold jobs."""
        fetch_number, *contents = connection.run(_SEAL, self._request)
        held = [Held(place, jobs) for place, jobs in zip(self.places, contents, strict=True) if jobs]
        return None if fetch_number is None else int(fetch_number), held

    def close(self, connection: Connection) -> bool:
        return bool(connection.run(_CLOSE, self._request))

    def read(self, connection: Connection, position: int) -> Held:
        place = self.places[position]
        return Held(place, connection.call("LRANGE", place.key, 0, -1))

    def still_at(self, fetch_number: int) -> Guard:
        """A later fetch may hold another job with the same bytes."""
        return Guard(None, self.identity, self.serial, str(fetch_number))
