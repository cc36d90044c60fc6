"""Keeping a duty short, however many workers or queues it covers."""

import math
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from forkfetch.redis.errors import Unavailable

T = TypeVar("T")

SLICE_SECONDS = 0.05


def for_a_slice(items: Iterable[T], step: Callable[[T], object]) -> float:
    """Returns when to call again: at once if time ran out. An error in one step is raised after the others."""
    ends_at, first_error = time.monotonic() + SLICE_SECONDS, None
    due_at = math.inf
    for item in items:
        if time.monotonic() > ends_at:
            due_at = 0
            break
        try:
            step(item)
        except Unavailable:
            raise
        except Exception as error:
            first_error = first_error or error
    if first_error is not None:
        raise first_error
    return due_at
