"""A session: the working lists, one for each queue, that a worker uses over one connection."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.store import keys
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Guard, Place
from forkfetch.store.scripts import Script

FETCH = Script("workers/fetch")
_OPEN = Script("workers/open_session")
_SEAL = Script("workers/seal_session")
_CLOSE = Script("workers/close_session")


class Held(NamedTuple):
    """A working list and its jobs, newest first. `suspect` is the jid of one that ran as the suspect."""

    place: Place
    jobs: list[bytes]
    suspect: str | None = None


class Session:
    def __init__(self, identity: str, serial: str, queues: Sequence[str]) -> None:
        self.identity = identity
        self.serial = serial
        prefix = f"{keys.WORKING}{identity}:{serial}:"
        self.places = [Place("working", prefix + queue, queue) for queue in queues]
        words = ("EVALSHA", FETCH.sha.decode(), 0, identity, serial, prefix, len(queues), *queues)
        self.fetch_command = tuple(str(word).encode() for word in words)  # The order of queues comes next.

    def open(self, connection: Connection, fetch_number: int) -> bool:
        """False if the master is not registered, in which case nothing may be fetched."""
        connection.call("SCRIPT", "LOAD", FETCH.source)
        lists = [part for place in self.places for part in (place.key, place.queue)]
        return bool(connection.run(_OPEN, self.identity, self.serial, fetch_number, *lists))

    def seal(self, connection: Connection) -> tuple[int | None, list[Held]]:
        """Let no more jobs in. Returns the number of the last fetch, and the lists that hold jobs."""
        fetch_number, *contents = connection.run(
            _SEAL, self.identity, self.serial, *(place.key for place in self.places)
        )
        held = [Held(place, jobs) for place, jobs in zip(self.places, contents, strict=True) if jobs]
        return None if fetch_number is None else int(fetch_number), held

    def close(self, connection: Connection) -> bool:
        return bool(connection.run(_CLOSE, self.identity, self.serial, *(place.key for place in self.places)))

    def read(self, connection: Connection, position: int) -> Held:
        place = self.places[position]
        return Held(place, connection.call("LRANGE", place.key, 0, -1))

    def unchanged(self, held: Held, fetch_number: int) -> Guard:
        return Guard(None, self.identity, self.serial, str(fetch_number), held.place.key, len(held.jobs))
