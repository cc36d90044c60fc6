import asyncio
from collections.abc import Iterable

import uvloop

from benchmarks.apps.waiting.async_work import work
from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, RESULT_TTL
from forkfetch import App

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
app = App(redis_url=REDIS_URL)


@app.job(result_ttl=RESULT_TTL if KEEPS_RESULTS else None)
async def wait(n: int) -> int:
    await work(n)
    return n


def send_many(job: str, numbers: Iterable[int]) -> None:
    wait.enqueue_many((n,) for n in numbers)
