import asyncio
from collections.abc import Iterable

import uvloop

from benchmarks.apps.waiting.async_work import work
from benchmarks.apps.work import REDIS_URL
from forkfetch import App

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
app = App(redis_url=REDIS_URL)


@app.job
async def wait(n: int) -> None:
    await work(n)


def send_many(job: str, numbers: Iterable[int]) -> None:
    wait.enqueue_many((n,) for n in numbers)
