"""Stretches of time, which may overlap."""

import math

Span = tuple[float, float]


def time_outside(spans: list[Span], since: float, until: float) -> float:
    free = 0.0
    for start, end in [*sorted(spans), (math.inf, math.inf)]:
        free += max(min(start, until) - since, 0)
        since = max(since, end)
        if since >= until:
            break
    return free
