"""Errors that the fleet survives, and that so show only in its logs."""

import re

# The last two are the reaper's, which would otherwise hide a lock that an ending forgot, or a job that was lost.
_SIGNS = ("cannot go on", "Redis refuses", "is failing", "whose job is gone", "took it from Redis")
_TICK_REFUSED = re.compile(r"(The schedule|Firing schedules) .* OOM .*")  # By a full Redis. It fires later.
_FROZEN = re.compile(r"\(pid (\d+)\) was killed, as it had not answered")


def frozen_workers(log: str) -> list[int]:
    return [int(pid) for pid in _FROZEN.findall(log)]


def errors(log: str) -> list[str]:
    return [line for line in _TICK_REFUSED.sub("", log).splitlines() if any(sign in line for sign in _SIGNS)]
