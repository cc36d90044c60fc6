"""Which endings lead to a hook job: the job that calls the on_finish hooks (lua/core/endings.lua)."""

from collections.abc import Mapping
from typing import Literal

from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_DECLARE = Script("scripts/masters", "declare_finish_hooks")
_IS_WANTED = Script("scripts/masters", "is_hook_job_wanted")

# The second leaves out the endings that a worker announces by itself: a success, and one that calls on_dead.
FinishHooks = Literal["all", "unannounced"]


def declare(connection: Connection, hooks: Mapping[str, FinishHooks | None]) -> bool:
    """By the job's name. False if it must be said again later."""
    return bool(connection.run(_DECLARE, {"hooks": {name: each or "" for name, each in hooks.items()}}))


def are_elsewhere(connection: Connection, name: str) -> bool:
    """Whether some registered master has on_finish hooks for that job."""
    return bool(connection.run(_IS_WANTED, {"name": name}))
