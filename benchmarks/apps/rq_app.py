from collections.abc import Iterable
from time import monotonic

from redis import Redis
from rq import Queue

from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, RESULT_TTL, hold, ran


def noop(n: int) -> int:
    ran[n] = monotonic()
    return n


def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    queue = Queue(connection=Redis.from_url(REDIS_URL))
    for n in numbers:
        queue.enqueue(JOBS[job], n, result_ttl=RESULT_TTL if KEEPS_RESULTS else 0)
