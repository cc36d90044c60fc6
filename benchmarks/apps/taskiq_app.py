from collections.abc import Iterable
from time import monotonic

import uvloop
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, RESULT_TTL, hold, ran

# By default a new consumer group skips whatever was enqueued before it.
broker = RedisStreamBroker(REDIS_URL, consumer_id="0")
if KEEPS_RESULTS:
    broker.with_result_backend(RedisAsyncResultBackend(REDIS_URL, result_ex_time=RESULT_TTL))


@broker.task
async def noop(n: int) -> int:  # A plain `def` would pay for a trip to a thread pool.
    ran[n] = monotonic()
    return n


@broker.task
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    async def send_all() -> None:
        await broker.startup()
        enqueue = JOBS[job].kiq
        for n in numbers:
            await enqueue(n)
        await broker.shutdown()

    uvloop.run(send_all())
