from collections.abc import Iterable
from time import monotonic

from benchmarks.apps.work import REDIS_URL, burn, hold, ran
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
    enqueue = JOBS[job].enqueue
    for n in numbers:
        enqueue(n)


def send_many(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].enqueue_many((n,) for n in numbers)


def send_many_later(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].using(delay=0.001).enqueue_many((n,) for n in numbers)
