"""The record of a change that an operator has asked for. It is in Redis, so any process of a dashboard can answer."""

from typing import Literal, NamedTuple

from forkfetch.store.connection import Connection
from forkfetch.store.scripts import Script

_NOTE = Script("jobs/note_change")

KEPT_FOR = 3600

State = Literal["working", "done", "failed"]


class Record(NamedTuple):
    state: State
    message: str
    at: float


def remember_chosen(connection: Connection, change_id: str, chosen: bytes) -> None:
    connection.run(_NOTE, {"id": change_id, "seconds": KEPT_FOR}, chosen)


def claim(connection: Connection, change_id: str, message: str) -> tuple[bool, bytes | None]:
    """Whether the caller is the one to make the change, and what was chosen for it."""
    request = {"id": change_id, "seconds": KEPT_FOR, "claims": True, "state": "working", "message": message}
    reply = connection.run(_NOTE, request)
    return reply is not None, reply and reply[0]


def note(connection: Connection, change_id: str, state: State, message: str) -> None:
    connection.run(_NOTE, {"id": change_id, "seconds": KEPT_FOR, "state": state, "message": message})


def read(connection: Connection, change_id: str) -> Record | None:
    state, message, at = connection.call("HMGET", connection.keys.change + change_id, *Record._fields)
    return None if state is None else Record(state.decode(), message.decode(), float(at))
