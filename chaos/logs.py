"""Errors that the fleet survives, and that so show only in its logs."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

# The last is the reaper's, which would otherwise hide a lock that an ending forgot.
_SIGNS = ("cannot go on", "Redis refuses", "whose job is gone")
_FULL = re.compile(r"Redis refuses the housekeeper.*OOM.*")


def errors(logs: Mapping[Path, str]) -> Iterator[str]:
    """A full Redis refuses a cron tick, as it does any enqueue. It must refuse no other script."""
    refusals = "\n".join(line for log in logs.values() for line in _FULL.findall(log))
    if len(scripts := set(re.findall(r"[0-9a-f]{40}", refusals))) > 1:
        yield f"a full Redis refused {len(scripts)} of the housekeeper's scripts"
    for path, log in logs.items():
        rest = _FULL.sub("", log)
        yield from (f"{sign!r} in {path}" for sign in _SIGNS if sign in rest)
