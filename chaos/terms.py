"""What the fleet, its jobs and the checker agree on. Times are short, so that much happens in a minute."""

import enum
from random import Random

WORKERS = 2
HEARTBEAT_TTL = 3.0
SHUTDOWN_TIMEOUT = 0.5
MAX_CRASHES = 3
LONGEST_FAULT = 1.7 * HEARTBEAT_TTL  # Long enough for a master to be taken for dead.

RETRIES = 2
DELAY = 0.5
UNIQUE_KEYS = 4
LOCK_TTL = 0.5
CONCURRENCY = 2
RATE, RATE_PERIOD = 10, 0.25
TIMEOUT, TIMEOUT_RETRIES = 0.2, 1
ORDERED_QUEUE, ORDERED_PREFETCH = "ordered", 16
CRON_QUEUE = "cron"


class Kind(enum.IntEnum):
    FAST = 0
    SLOW = 1
    FLAKY = 2  # Succeeds on its last attempt.
    DOOMED = 3  # Fails on every attempt.
    LIMITED = 4
    RATED = 5
    DELAYED = 6
    POISON = 7  # Kills its worker.
    TRACKED = 8  # Fast, with a result and a limit that is never full.
    ASYNC = 9
    LARGE = 10
    ORDERED = 11  # One producer enqueues these and one worker runs them, so their order is known.
    CRON = 12
    UNTIL_EXECUTED = 13
    UNTIL_EXECUTING = 14
    UNTIL_AND_WHILE_EXECUTING = 15
    UNTIL_EXPIRED = 16
    WHILE_EXECUTING = 17
    TIMEOUT = 18
    TIMEOUT_IN_THREAD = 19
    TIMEOUT_IN_SHELL = 20
    SUBPROCESSES = 21
    POOL = 22


ENQUEUED = tuple(kind for kind in Kind if kind != Kind.CRON)  # By the producers.
TIMED = (Kind.TIMEOUT, Kind.TIMEOUT_IN_THREAD, Kind.TIMEOUT_IN_SHELL)
WITH_RESULT = (Kind.TRACKED, Kind.ASYNC, Kind.LARGE)
FREED_AT_START = (Kind.UNTIL_EXECUTING, Kind.UNTIL_AND_WHILE_EXECUTING)


def delay(kind: int, number: int) -> float:
    """A lock that ends when its job starts is known to be held only until the job is due, so some are delayed."""
    return DELAY if kind == Kind.DELAYED or (kind in FREED_AT_START and number % 5 == 0) else 0


def large_text(number: int) -> str:
    """1 MB or, one time in eight, 5 MB, in which no piece repeats."""
    return Random(number).randbytes(2_500_000 if number % 8 == 0 else 500_000).hex()


def result(kind: int, number: int) -> int | str:
    """A few are too large for a worker's progress table, and so are stored in another way."""
    return f"{number:010}" * 30_000 if kind == Kind.LARGE and number % 4 == 0 else number


def tick_number(jid: str) -> int:
    """A cron job has no argument to number it by. These are above the producers' numbers."""
    return 2**31 + int(jid, 16) % 2**31
