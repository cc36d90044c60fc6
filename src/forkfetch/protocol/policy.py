"""Decisions that need no Redis: backoffs, crash verdicts, the span of a fetch and the order of queues."""

from collections.abc import Sequence
from random import Random, SystemRandom
from typing import Literal

DEFAULT_RETRIES = 25
LONGEST_CRASH_PAUSE = 4
NARROWING = 8  # After each crash, so many times fewer of its suspects run at once.

_jitter = SystemRandom()  # Jobs may seed the global generator, and forks would share a private one.


def retry_delay(attempt: int) -> float:
    """Sidekiq's backoff after run number `attempt` has failed."""
    count = min(attempt - 1, 100)
    return count**4 + 15 + _jitter.randrange(10 * (count + 1))


def doubling(failures: int, *, first: float, most: float) -> float:
    """The pause after so many failures in a row; none after none."""
    return min(first * 2.0 ** min(failures - 1, 32), most) if failures else 0


def fetch_span_ns(round_trip_ns: int) -> int:
    """How long the jobs of one fetch should take: enough to dwarf the trip, and well short of a slow fetch."""
    return min(max(20 * round_trip_ns, 10_000_000), 20_000_000)


def crash_pause() -> float:
    return _jitter.uniform(2, LONGEST_CRASH_PAUSE)


def is_suspect(crashes: int, max_crashes: int) -> bool:
    return crashes >= max(max_crashes - 1, 1)


def crash_verdict(crashes: int, max_crashes: int, *, seen: bool) -> tuple[int, Literal["front", "schedule", "dead"]]:
    """A job's new count and place after one more crash. Only a job `seen` to cause it can be buried."""
    if seen and crashes + 1 >= max_crashes:
        return crashes + 1, "dead"
    count = crashes if is_suspect(crashes, max_crashes) else crashes + 1
    return count, "schedule" if crashes else "front"


def weighted_order(weights: Sequence[int], random: Random) -> list[int]:
    """Positions in a random order, in which each comes first in proportion to its weight."""
    return sorted(range(len(weights)), key=lambda position: random.expovariate(weights[position]))
