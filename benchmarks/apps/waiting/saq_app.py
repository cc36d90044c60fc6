import asyncio
from collections.abc import Iterable

import uvloop
from redis.asyncio import Redis
from saq.queue.redis import RedisQueue
from saq.types import Context

from benchmarks.apps.waiting import AT_ONCE
from benchmarks.apps.waiting.async_work import work
from benchmarks.apps.work import REDIS_URL

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
# Every free slot fetches on a connection of its own, and redis-py would refuse the 101st.
queue = RedisQueue(Redis.from_url(REDIS_URL, max_connections=2 * AT_ONCE + 100))


async def wait(context: Context, *, n: int) -> None:
    await work(n)


settings = {"queue": queue, "functions": [wait], "concurrency": AT_ONCE}


def send(job: str, numbers: Iterable[int]) -> None:
    async def send_all() -> None:
        for n in numbers:
            await queue.enqueue("wait", n=n, ttl=-1, timeout=0)  # No result is kept, and no timer is set.
        # Its sweeper would run at start-up, and abort jobs that were just fetched. This holds the sweeper's lock.
        await queue.sweep(lock=86_400)
        await queue.disconnect()

    uvloop.run(send_all())
