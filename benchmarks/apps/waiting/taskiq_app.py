from collections.abc import Iterable

import uvloop
from taskiq_redis import RedisStreamBroker

from benchmarks.apps.waiting import AT_ONCE
from benchmarks.apps.waiting.async_work import work
from benchmarks.apps.work import REDIS_URL

# By default a new consumer group skips whatever was enqueued before it.
broker = RedisStreamBroker(REDIS_URL, consumer_id="0", xread_count=AT_ONCE, max_connection_pool_size=100)


@broker.task
async def wait(n: int) -> None:
    await work(n)


def send(job: str, numbers: Iterable[int]) -> None:
    async def send_all() -> None:
        await broker.startup()
        for n in numbers:
            await wait.kiq(n)
        await broker.shutdown()

    uvloop.run(send_all())
