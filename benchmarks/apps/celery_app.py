from collections.abc import Iterable
from time import monotonic

from celery import Celery

from benchmarks.apps.work import REDIS_URL, hold, ran

app = Celery("bench", broker=REDIS_URL)
app.conf.update(task_ignore_result=True, worker_enable_remote_control=False, worker_prefetch_multiplier=100)


@app.task
def noop(n: int) -> None:
    ran[n] = monotonic()


@app.task
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job].delay
    for n in numbers:
        enqueue(n)
