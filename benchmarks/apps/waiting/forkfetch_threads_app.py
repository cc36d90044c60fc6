from collections.abc import Iterable

from benchmarks.apps.waiting.plain_work import work
from benchmarks.apps.work import REDIS_URL
from forkfetch import App

app = App(redis_url=REDIS_URL)


@app.job
def wait(n: int) -> None:
    work(n)


def send_many(job: str, numbers: Iterable[int]) -> None:
    wait.enqueue_many((n,) for n in numbers)
