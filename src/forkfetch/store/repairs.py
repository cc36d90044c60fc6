"""The changes that only an operator makes."""

from collections.abc import Sequence
from itertools import chain

from forkfetch.store import keys
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Move, Place
from forkfetch.store.scripts import Script

_SET_PAUSED = Script("jobs/set_paused")
_REVIVE = Script("jobs/revive")
_PURGE = Script("jobs/purge")
_BREAK_LOCKS = Script("locks/break_locks")
_UNNAMED_LISTS = Script("masters/unnamed_lists")

GONE, MOVED, LOCKED = 0, 1, 2


def set_paused(connection: Connection, queue: str, paused: bool) -> bool:
    """Whether that changed anything."""
    return bool(connection.run(_SET_PAUSED, queue, int(paused)))


def revive(connection: Connection, moves: Sequence[Move]) -> list[int]:
    """Make moves from the dead set to queues. Gives for each GONE, MOVED or LOCKED."""
    return list(connection.run(_REVIVE, *chain.from_iterable(moves)))


def purge(connection: Connection, queue: Place, moves: Sequence[Move]) -> list[int]:
    """Make the first few, at least one, of these moves from a queue to nowhere. Gives for each GONE or MOVED."""
    removed = connection.run(_PURGE, queue.key, *chain.from_iterable(moves))
    return [MOVED] * removed or [GONE]


def break_locks(connection: Connection, locks: Sequence[tuple[str, str]]) -> int:
    """Free each digest's lock if that jid still holds it."""
    return int(connection.run(_BREAK_LOCKS, *chain.from_iterable(locks)))


def unnamed_lists(connection: Connection) -> dict[Place, int]:
    """The working lists that recovery would never find, and their lengths."""
    cursor, lists = None, set()
    while cursor != b"0":
        cursor, found = connection.call("SCAN", cursor or 0, "MATCH", keys.WORKING + "*", "COUNT", 2000, "TYPE", "list")
        lists.update(found)
    return {Place("working", key.decode()): length for key, length in connection.run(_UNNAMED_LISTS, *sorted(lists))}
