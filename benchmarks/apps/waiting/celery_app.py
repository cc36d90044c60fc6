from collections.abc import Iterable

from celery import Celery

from benchmarks.apps.waiting.plain_work import work
from benchmarks.apps.work import REDIS_URL

app = Celery("bench", broker=REDIS_URL)
app.conf.update(task_ignore_result=True, worker_enable_remote_control=False, worker_prefetch_multiplier=100)


@app.task
def wait(n: int) -> None:
    work(n)


def send(job: str, numbers: Iterable[int]) -> None:
    for n in numbers:
        wait.delay(n)
