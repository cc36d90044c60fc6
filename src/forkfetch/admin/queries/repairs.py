"""The changes that only an operator makes."""

from collections.abc import Sequence
from itertools import islice

from forkfetch.protocol import scans
from forkfetch.protocol.keys import JOBS_PER_SCRIPT, pattern_for
from forkfetch.protocol.moves import Answer, Move, payloads
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_SET_PAUSED = Script("scripts/operating", "set_paused")
_PURGE = Script("scripts/operating", "purge")
_BREAK_LOCKS = Script("scripts/operating", "break_locks")
_UNNAMED_LISTS = Script("inspect/state", "unnamed_lists")


def set_paused(connection: Connection, queue: str, paused: bool) -> bool:
    """Whether that changed anything."""
    return bool(connection.run(_SET_PAUSED, {"queue": queue, "paused": paused}))


def purge(connection: Connection, moves: Sequence[Move]) -> list[Answer]:
    """Make the first few, at least one, of these moves from one queue to nowhere."""
    request = {"source": moves[0].source, "moves": [move.how for move in moves]}
    return list(map(Answer, connection.run(_PURGE, request, *payloads(moves))))


def break_locks(connection: Connection, locks: Sequence[tuple[str, str]]) -> int:
    """Free each digest's lock if that jid still holds it."""
    return int(connection.run(_BREAK_LOCKS, {"locks": [{"digest": digest, "jid": jid} for digest, jid in locks]}))


def delete_results(connection: Connection) -> int:
    names, deleted = scans.keys(connection, pattern_for(connection.keys.result)), 0
    while some := list(islice(names, JOBS_PER_SCRIPT)):
        deleted += connection.call("DEL", *some)
    return deleted


def unnamed_lists(connection: Connection) -> dict[Place, int]:
    """The working lists that recovery would never find, and their lengths."""
    lists = set(scans.keys(connection, pattern_for(connection.keys.working), "list"))
    unnamed = connection.run(_UNNAMED_LISTS, {}, *sorted(lists))
    return {Place("working", key.decode()): length for key, length in unnamed}
