"""What the fleet, its jobs and the checker agree on. Times are short, so that much happens in a minute."""

import enum

WORKERS = 2
HEARTBEAT_TTL = 3.0
SHUTDOWN_TIMEOUT = 0.5
MAX_CRASHES = 3

RETRIES = 2
DELAY = 0.5
UNIQUE_KEYS = 4
CONCURRENCY = 2
RATE, RATE_PERIOD = 10, 0.25


class Kind(enum.IntEnum):
    FAST = 0
    SLOW = 1
    FLAKY = 2  # Succeeds on its last attempt.
    DOOMED = 3  # Fails on every attempt.
    UNIQUE = 4
    LIMITED = 5
    RATED = 6
    DELAYED = 7
    POISON = 8  # Kills its worker.
    TRACKED = 9  # Fast, with a result and a limit that is never full.
