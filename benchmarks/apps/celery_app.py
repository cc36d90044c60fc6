from collections.abc import Iterable
from time import monotonic

from celery import Celery

from benchmarks.apps.work import KEEPS_RESULTS, OPTIONS, REDIS_URL, RESULT_TTL, hold, ran

app = Celery("bench", broker=REDIS_URL, backend=REDIS_URL if KEEPS_RESULTS else None)
app.conf.update(task_ignore_result=not KEEPS_RESULTS, result_expires=RESULT_TTL, task_acks_late="acks_late" in OPTIONS)
app.conf.update(worker_enable_remote_control=False, worker_prefetch_multiplier=100)


@app.task
def noop(n: int) -> int:
    ran[n] = monotonic()
    return n


@app.task
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job].delay
    for n in numbers:
        enqueue(n)
