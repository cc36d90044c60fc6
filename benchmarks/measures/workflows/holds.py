"""The longest that one command or script holds Redis, by its SLOWLOG."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.rig import Rig, TrialFailed

SHORTEST = 250  # In µs. Redis logs nothing quicker, so this is the least that can be reported.
ROOM = 10_000


def take_logged(rig: Rig) -> list[float]:
    at_once = rig.redis.pipeline()
    at_once.slowlog_get(ROOM)
    at_once.slowlog_reset()
    entries, _ = at_once.execute()
    if len(entries) == ROOM:
        raise TrialFailed("the SLOWLOG filled up, so the longest hold may be lost")
    return [entry["duration"] / 1000 for entry in entries]


@contextmanager
def holds(rig: Rig) -> Iterator[list[float]]:
    """In ms. The log is emptied as it goes, since it keeps arguments, which would count in Redis's memory."""
    rig.redis.config_set("slowlog-log-slower-than", SHORTEST)
    rig.redis.config_set("slowlog-max-len", ROOM)
    rig.redis.slowlog_reset()
    found, is_over = [SHORTEST / 1000], threading.Event()

    def collect() -> None:
        while not is_over.wait(0.1):
            found.extend(take_logged(rig))
        found.extend(take_logged(rig))

    with ThreadPoolExecutor(1) as pool:
        collecting = pool.submit(collect)
        try:
            yield found
        finally:
            is_over.set()
        collecting.result()
