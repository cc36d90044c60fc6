"""What the fleet, its jobs and the checker agree on. Times are short, so that much happens in a minute."""

import enum
from random import Random
from typing import NamedTuple

WORKERS = 2
HEARTBEAT_TTL = 3.0
SHUTDOWN_TIMEOUT = 0.5
MAX_CRASHES = 3
LONGEST_FAULT = 1.7 * HEARTBEAT_TTL  # Long enough for a master to be taken for dead.
KILL_GRACE = 5.0  # How long a job may run past its timeout,
LEFTOVERS_GRACE = 0.5  # and what it started may work on once it has ended.
RETURNING = 0.1  # From a run's last entry until a cancel can no longer reach it.

RETRIES = 2
DELAY = 0.5
UNIQUE_KEYS = 4
LOCK_TTL = 0.5
CONCURRENCY = 2
RATE, RATE_PERIOD = 10, 0.25
TIMEOUT, TIMEOUT_RETRIES = 0.2, 1
AMPLE_TIMEOUT = 60  # For jobs that must never meet it, whatever times out beside them.
ORDERED_QUEUE, ORDERED_PREFETCH = "ordered", 16
NAMESPACE = "chaos"  # On a Cluster.
CRON_QUEUE = "cron"
CRON_NAME, CRON_EXPRESSION = "tick", "* * * * * *"
FAIR_QUEUE, FAIR_KEYS, ORDERED_KEYS = "fair", 40, 2
EXPIRY, AMPLE_EXPIRY = 0.3, 86400
INTERVAL = 0.25
SCHEDULES = ("first", "second")  # One for each producer.
FIRST_FORWARDED = 500_000_000  # Between the two producers' numbers.

FLOWS_QUEUE = "flows"
JOBS_FOR_EACH_FLOW = 200  # Of the other producers'.
FIRST_FLOW = 1_500_000_000  # Workflows and their jobs are numbered from here,
HOOK_JOB_OFFSET = 2048  # and a job's hook job is this much above it.
NUMBERS_IN_A_FLOW = 2 * HOOK_JOB_OFFSET
TIME_TO_STOP = 2.8  # For a cancelled job: the second that is promised, and more for a busy machine.
OUTCOMES = ("succeeded", "dead", "cancelled")


class Setup(NamedTuple):
    """How a master is started. One that is `far` is as on a host of its own. One with `flows` runs only workflows."""

    threads: int = 1
    coroutines: int = 1
    max_jobs: int | None = None
    far: bool = False
    flows: bool = False
    one_heap: bool = False  # Whether malloc does without an arena and a cache for each thread.

    @property
    def runs_many(self) -> bool:
        return self.threads > 1 or self.coroutines > 1

    @property
    def description(self) -> str:
        counts = {"threads": self.threads, "coroutines": self.coroutines}
        at_once = " and ".join(name for name, count in counts.items() if count > 1) or "one job"
        return f"{at_once}, workflows" if self.flows else at_once

    @property
    def flags(self) -> tuple[object, ...]:
        recycling = ("--max-jobs", self.max_jobs) if self.max_jobs else ()
        return "--workers", WORKERS, "--threads", self.threads, "--coroutines", self.coroutines, *recycling


THREADS, COROUTINES = 16, 48  # Enough for a crash to leave a group of suspects, and too few for it to leave a second.
SETUPS = {
    "plain": Setup(far=True),
    "recycling": Setup(max_jobs=2000),
    "threads": Setup(threads=THREADS),
    "coroutines": Setup(coroutines=COROUTINES, far=True),
    "both": Setup(THREADS // 2, COROUTINES, max_jobs=2000),
    "flows-plain": Setup(max_jobs=2000, flows=True),
    "flows-threads": Setup(threads=THREADS // 2, far=True, flows=True),
    "flows-coroutines": Setup(coroutines=COROUTINES, flows=True),
}


class Kind(enum.IntEnum):
    FAST = 0
    SLOW = 1
    FLAKY = 2  # Succeeds on its last attempt.
    DOOMED = 3  # Fails on every attempt.
    LIMITED = 4
    RATED = 5
    DELAYED = 6
    POISON = 7  # Kills its worker with SIGKILL, which names no culprit.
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
    WAITING = 23  # These two come in bursts, so that many run at once.
    ASYNC_WAITING = 24
    ASYNC_FLAKY = 25
    ASYNC_LIMITED = 26
    ASYNC_UNTIL_EXECUTED = 27
    ASYNC_WHILE_EXECUTING = 28
    ASYNC_POISON = 29
    CULPRIT = 30  # Ends its worker in a way that shows which job did it.
    ASYNC_CULPRIT = 31
    TIMEOUT_AWAITING = 32
    TIMEOUT_BLOCKING = 33  # Async, and it blocks the loop.
    FAIR = 34
    FAIR_LIMITED = 35
    ORDERED_IN_LANES = 36
    EXPIRING = 37
    DEBOUNCED = 38
    SCHEDULED = 39  # A tick of a schedule that a producer keeps setting.
    FORWARDING = 40  # Enqueues a FORWARDED.
    ASYNC_FORWARDING = 41
    FORWARDED = 42
    # Jobs that only workflows have.
    DISCARDED = 43
    LIMITED_MEMBER = 44
    ADDING = 45
    ASYNC_ADDING = 46
    RESUMING = 47  # Stores checkpoints.
    ASYNC_RESUMING = 48
    LONG = 49  # Enough for a cancel to reach it.
    ASYNC_LONG = 50
    HOOK_JOB = 51  # A call of the on_finish hook.
    ASYNC_HOOK_JOB = 52
    # Whole workflows.
    BATCH = 53
    CHAIN = 54
    LARGE_BATCH = 55
    POISONED_BATCH = 56
    SINGLE = 57  # A job in no batch, to name, cancel or resume.


FLOWS = tuple(kind for kind in Kind if kind >= Kind.BATCH)
ENQUEUED = (*(kind for kind in Kind if kind < Kind.FORWARDED and kind != Kind.CRON), *FLOWS)  # By the producers.
IN_ORDER = (Kind.ORDERED, Kind.ORDERED_IN_LANES)
ADDING = (Kind.ADDING, Kind.ASYNC_ADDING)
LONG = (Kind.LONG, Kind.ASYNC_LONG)
RESUMING = (Kind.RESUMING, Kind.ASYNC_RESUMING)
TIMED = (Kind.TIMEOUT, Kind.TIMEOUT_IN_THREAD, Kind.TIMEOUT_IN_SHELL, Kind.TIMEOUT_AWAITING, Kind.TIMEOUT_BLOCKING)
TIMED_PLAIN = (Kind.TIMEOUT, Kind.TIMEOUT_IN_SHELL)
ON_THE_LOOP = (*(kind for kind in Kind if kind.name.startswith("ASYNC")), *(k for k in TIMED if k not in TIMED_PLAIN))
CULPRITS = (Kind.CULPRIT, Kind.ASYNC_CULPRIT)
POISONS = (Kind.POISON, Kind.ASYNC_POISON, *CULPRITS)
WITH_RESULT = (Kind.TRACKED, Kind.ASYNC, Kind.LARGE, Kind.WAITING, Kind.ASYNC_WAITING, Kind.ASYNC_LONG)
UNTIL_EXECUTED = (Kind.UNTIL_EXECUTED, Kind.ASYNC_UNTIL_EXECUTED)
FREED_AT_START = (Kind.UNTIL_EXECUTING, Kind.UNTIL_AND_WHILE_EXECUTING)


def delay(kind: int, number: int) -> float:
    """A lock that ends when its job starts is known to be held only until the job is due, so some are delayed.

    So are the jobs that enqueue, which then fall due while a full Redis refuses their producers.
    """
    is_delayed = kind in (Kind.DELAYED, Kind.FORWARDING, Kind.ASYNC_FORWARDING)
    return DELAY if is_delayed or (kind in FREED_AT_START and number % 5 == 0) else 0


def expiry(number: int) -> float:
    return AMPLE_EXPIRY if number % 8 == 0 else EXPIRY


def priority(kind: int, first: int) -> int:
    """A third of the offers of any kind go to a lane of the fair queue."""
    return 0 if kind in IN_ORDER else Random(first).choice((-1, 0, 0, 0, 0, 1))


def large_text(number: int) -> str:
    """1 MB or, one time in eight, 5 MB, in which no piece repeats."""
    return Random(number).randbytes(2_500_000 if number % 8 == 0 else 500_000).hex()


def result(kind: int, number: int) -> int | str:
    """A few are too large for a worker's progress table, and so are stored in another way."""
    return f"{number:010}" * 30_000 if kind == Kind.LARGE and number % 4 == 0 else number


def is_in_flow(number: int) -> bool:
    return FIRST_FLOW <= number < 2**31


def flow_of(number: int) -> int:
    return number - (number - FIRST_FLOW) % NUMBERS_IN_A_FLOW


def ending(hook_jid: str, outcome: str) -> int:
    """Each ending has a hook job of its own, whose jid stays the same however often it runs."""
    return int(hook_jid[:14], 16) * len(OUTCOMES) + OUTCOMES.index(outcome)


def outcome_of(ending: int) -> str:
    return OUTCOMES[ending % len(OUTCOMES)]


def tick_number(jid: str) -> int:
    """A cron job has no argument to number it by. These are above the producers' numbers."""
    return 2**31 + int(jid, 16) % 2**31
