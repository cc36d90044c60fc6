from collections.abc import Iterable
from itertools import cycle
from time import monotonic

from benchmarks.apps.work import OPTIONS, REDIS_URL, burn, hold, ran
from forkfetch import App

app = App(redis_url=REDIS_URL)


@app.job
def noop(n: int) -> None:
    ran[n] = monotonic()


@app.job
def burn_a_millisecond(n: int) -> None:
    burn(n)


@app.job
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "burn": burn_a_millisecond, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    queues = ["default", "other"] if "two-queues" in OPTIONS else ["default"]
    in_turn = cycle([JOBS[job].using(queue=queue).enqueue for queue in queues])
    for n, enqueue in zip(numbers, in_turn, strict=False):
        enqueue(n)


def send_many(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].enqueue_many((n,) for n in numbers)


def send_many_later(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].using(delay=0.001).enqueue_many((n,) for n in numbers)
