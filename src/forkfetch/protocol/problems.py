"""One job or key that is in a bad way. Scripts carry on past it, and say so (lua/core/base.lua)."""

import time
from collections.abc import Iterable
from typing import Any

from forkfetch.logs.logger import log
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_QUIET_SECONDS = 60

_logged: dict[str, float] = {}


def log_all(script: Script, problems: Iterable[str]) -> None:
    """A bad key is met again and again, so the same line comes once a minute at most."""
    now = time.monotonic()
    for problem in problems:
        if _logged.get(problem, 0) <= now:
            if len(_logged) > 1000:
                _logged.clear()
            _logged[problem] = now + _QUIET_SECONDS
            log.error("%s", script.locate(problem))


def run(connection: Connection, script: Script, request: object, *payloads: bytes) -> Any:
    """For a script that returns its answer, and then its problems."""
    answer, problems = connection.run(script, request, *payloads)
    log_all(script, (problem.decode(errors="replace") for problem in problems))
    return answer


def bad_jobs(connection: Connection) -> list[tuple[int, str]]:
    """The last few jobs that could not be read or moved, newest first: when, and what became of each."""
    notes = (note.partition(b" ") for note in connection.call("LRANGE", connection.keys.bad_jobs, 0, -1))
    return [(int(moment), text.decode(errors="replace")) for moment, _, text in notes]


def keys_of_wrong_type(connection: Connection, served: Iterable[str]) -> list[str]:
    """A sentence for each. Names such as `retry` and `queues` are ones that another program may well have taken."""
    keys = connection.keys
    wanted = {key.encode(): kind for key, kind in keys.fixed_types().items()}
    wanted |= {(keys.queue + name).encode(): "list" for name in served}
    if connection.call("TYPE", keys.queues) == b"set":
        wanted |= {keys.queue.encode() + name: "list" for name in sorted(connection.call("SMEMBERS", keys.queues))}
    found = (kind.decode() for kind in connection.pipeline(("TYPE", key) for key in wanted))
    return [
        f"The key {key.decode(errors='replace')} is a {kind}, and must be a {right}. Rename or delete it."
        for (key, right), kind in zip(wanted.items(), found, strict=True)
        if kind not in (right, "none")
    ]
