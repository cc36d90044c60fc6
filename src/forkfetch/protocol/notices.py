"""Which endings lead to a notice: the job that calls the on_finish hooks (lua/lib/notices.lua)."""

from collections.abc import Mapping
from typing import Literal

from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_DECLARE = Script("masters/declare_heard")

# The second leaves out the endings that a worker announces by itself: a success, and one that calls on_dead.
Heard = Literal["all", "unannounced"]


def declare(connection: Connection, heard: Mapping[str, Heard | None]) -> bool:
    """By the job's name. False if it must be said again later."""
    return bool(connection.run(_DECLARE, {"heard": {name: each or "" for name, each in heard.items()}}))


def are_all_heard(connection: Connection, name: str) -> bool:
    return bool(connection.call("HGET", connection.keys.heard, name) == b"all")
