"""A chord at its fastest. Redis's backend gathers the results for the callback even if no task stores its own."""

from collections.abc import Iterable
from time import monotonic

from celery import Celery, chord

from benchmarks.apps.work import REDIS_URL, join, ran

app = Celery("bench", broker=REDIS_URL, backend=REDIS_URL)
app.conf.update(task_ignore_result=True, worker_enable_remote_control=False, worker_prefetch_multiplier=100)

# Celery imports its backend and its transport on first use, which must not be timed.
app.backend.client.ping()
with app.connection_for_write() as connection:
    connection.connect()


@app.task
def echo(n: int) -> int:
    ran[n] = monotonic()
    return n


@app.task
def join_results(results: list[int]) -> None:
    join(results)


def send_many(job: str, numbers: Iterable[int]) -> None:
    for n in numbers:
        echo.delay(n)


def fan_out(job: str, numbers: Iterable[int]) -> None:
    chord([echo.s(n) for n in numbers])(join_results.s())
