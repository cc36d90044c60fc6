from collections.abc import Iterable
from time import monotonic

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.apps.work import REDIS_URL, hold, ran

dramatiq.set_broker(RedisBroker(url=REDIS_URL))


@dramatiq.actor
def noop(n: int) -> None:
    ran[n] = monotonic()


@dramatiq.actor
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job].send
    for n in numbers:
        enqueue(n)
