"""The record of a change that an operator has asked for. It is in Redis, so any process of a dashboard can answer."""

from typing import Any, Literal, NamedTuple

from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_NOTE = Script("scripts/operating", "note_change")

KEPT_FOR = 3600

State = Literal["working", "done", "failed"]


class ChangeReport(NamedTuple):
    state: State
    message: str
    at: float


def _write(connection: Connection, change_id: str, *payloads: bytes, **fields: object) -> Any:
    return connection.run(_NOTE, {"id": change_id, "seconds": KEPT_FOR, **fields}, *payloads)


def remember_chosen(connection: Connection, change_id: str, chosen: bytes) -> None:
    _write(connection, change_id, chosen)


def claim(connection: Connection, change_id: str, owner: str) -> tuple[bool, bytes | None]:
    """Whether `owner` is the one to make the change, and what was chosen for it."""
    reply = _write(connection, change_id, owner=owner, claims=True, state="working", message="Starting...")
    return reply is not None, reply and reply[0]


def note(connection: Connection, change_id: str, owner: str, state: State, message: str) -> None:
    """Unless the change has another owner. No claim succeeds after this."""
    _write(connection, change_id, owner=owner, state=state, message=message)


def read(connection: Connection, change_id: str) -> ChangeReport | None:
    state, message, at = connection.call("HMGET", connection.keys.change + change_id, *ChangeReport._fields)
    return None if state is None else ChangeReport(state.decode(), message.decode(), float(at))
