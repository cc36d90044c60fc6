"""ChasquiMQ's no-op job, and what its apps share. A worker is this module, given how many jobs to run at once."""

import sys
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from time import monotonic

import uvloop
from chasquimq import Job, Queue, Worker

from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, RESULT_TTL, hold, ran

QUEUE = "default"
NAMES = {"noop": "", "wait": "", "hold": "hold_until_released"}  # A job with no name has a shorter entry.


async def noop_or_hold(job: Job) -> int | None:
    if job.name:
        hold(job.data)
    ran[job.data] = monotonic()
    return job.data if KEEPS_RESULTS else None  # The worker would encode even a result that it does not store.


async def serve(handler: Callable[[Job], Awaitable[int | None]], at_once: int) -> None:
    worker = Worker(
        QUEUE,
        handler,
        redis_url=REDIS_URL,
        concurrency=at_once,
        read_count=1024,
        events_enabled=False,
        delayed_enabled=False,
        run_scheduler=False,
        store_results=KEEPS_RESULTS,
        result_ttl_ms=RESULT_TTL * 1000,
    )
    await worker.run()


def send(job: str, numbers: Iterable[int]) -> None:
    async def send_all() -> None:
        async with Queue(QUEUE, redis_url=REDIS_URL) as queue:
            for n in numbers:
                await queue.add(NAMES[job], n)

    uvloop.run(send_all())


def send_many(job: str, numbers: Iterable[int]) -> None:
    async def send_all() -> None:
        jobs = ({"name": NAMES[job], "data": n} for n in numbers)
        async with Queue(QUEUE, redis_url=REDIS_URL) as queue:
            while chunk := list(islice(jobs, 2000)):
                await queue.add_bulk(chunk)

    uvloop.run(send_all())


if __name__ == "__main__":
    uvloop.run(serve(noop_or_hold, at_once=int(sys.argv[1])))
