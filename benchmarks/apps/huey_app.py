from collections.abc import Iterable
from time import monotonic

from huey import RedisHuey

from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, hold, ran

huey = RedisHuey("bench", url=REDIS_URL, results=KEEPS_RESULTS)


@huey.task()
def noop(n: int) -> int:
    ran[n] = monotonic()
    return n


@huey.task()
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job]
    for n in numbers:
        enqueue(n)
