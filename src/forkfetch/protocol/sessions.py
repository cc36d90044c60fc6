"""A session: one worker's working lists and permits, and its right to make exchanges."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.protocol import problems
from forkfetch.protocol.keys import Keys
from forkfetch.protocol.limits import Holders, read_holders
from forkfetch.protocol.moves import Guard, SessionAt
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.working_lists import Held
from forkfetch.redis import Connection

_OPEN = Script("scripts/sessions", "open")
_SEAL = Script("scripts/sessions", "seal")
_CLOSE = Script("scripts/sessions", "close")


class Sealed(NamedTuple):
    """`guard` holds until the session is opened again."""

    last_exchange: int
    guard: Guard
    holders: Holders
    lists: list[Held]


class Session:
    def __init__(self, keys: Keys, identity: str, serial: str, queues: Sequence[str]) -> None:
        self.identity = identity
        self.serial = serial
        self.name = f"{identity}:{serial}"
        self._queues = queues
        self._request = {"identity": identity, "session": serial, "prefix": keys.working + self.name}

    def prefix(self, list_number: int = 0) -> str:
        """What comes before a queue's name, in the key of a working list."""
        return self._request["prefix"] + (f"/{list_number}:" if list_number else ":")

    def place(self, queue: int, list_number: int = 0) -> Place:
        """`queue` is a position among the master's queues."""
        return Place("working", self.prefix(list_number) + self._queues[queue], self._queues[queue])

    def open(self, connection: Connection, number: int) -> bool:
        """False if the master is not registered, in which case nothing may be fetched."""
        return bool(connection.run(_OPEN, self._request | {"number": number}))

    def seal(self, connection: Connection) -> Sealed:
        """Let no more jobs in."""
        last, last_fetch, holders, lists = connection.run(_SEAL, self._request)
        guard = self.still_at((last_fetch or b"").decode())
        return Sealed(int(last or 0), guard, read_holders(holders), [Held.read(*each) for each in lists])

    def close(self, connection: Connection) -> bool:
        return bool(problems.run(connection, _CLOSE, self._request))

    def holds_jobs(self, connection: Connection) -> bool:
        """For a worker that runs one job at a time."""
        return bool(connection.call("EXISTS", *(self.prefix() + queue for queue in self._queues)))

    def still_at(self, last_fetch: int | str) -> Guard:
        """A later fetch may hold another job with the same bytes."""
        return Guard(sessions=(SessionAt(self.identity, self.serial, str(last_fetch)),))
