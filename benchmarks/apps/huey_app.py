from collections.abc import Iterable
from time import monotonic

from huey import RedisHuey

from benchmarks.apps.work import REDIS_URL, hold, ran

huey = RedisHuey("bench", url=REDIS_URL, results=False)


@huey.task()
def noop(n: int) -> None:
    ran[n] = monotonic()


@huey.task()
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job]
    for n in numbers:
        enqueue(n)
