"""Unique and limited jobs, kept apart so that the plain app's workers know of no lock or limit."""

from collections.abc import Iterable
from time import monotonic

from benchmarks.apps.work import REDIS_URL, hold, ran
from forkfetch import App, Concurrency, Unique

app = App(redis_url=REDIS_URL)


@app.job(unique=Unique("until_executed"))
def noop(n: int) -> None:
    ran[n] = monotonic()


@app.job(limits=[Concurrency(1)])
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send_many(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].enqueue_many((n,) for n in numbers)
