"""Noting what a running job is blocked on, so that a wait which could never end is found (lua/scripts/waits.lua)."""

from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_NOTE_WAIT = Script("scripts/waits", "note_wait")


def note(connection: Connection, jid: str, target: str) -> bool:
    """True if `target`, which is "batch:ID" or "job:JID", is itself waiting for that job."""
    return bool(connection.run(_NOTE_WAIT, {"jid": jid, "target": target}))


def forget(connection: Connection, jid: str, target: str) -> None:
    connection.call("HDEL", connection.keys.blocked + target, jid)
