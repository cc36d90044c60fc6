"""The reliable queue that anyone would write first: LMOVE, call, LREM, through redis-py."""

import json
import os
from collections.abc import Iterable
from time import monotonic

from redis import Redis

from benchmarks.apps.work import REDIS_URL, ran

client = Redis.from_url(REDIS_URL)


def noop(n: int) -> None:
    ran[n] = monotonic()


def send_many(job: str, numbers: Iterable[int]) -> None:
    client.lpush("queue", *(json.dumps({"class": job, "args": [n]}) for n in numbers))


def drain() -> None:
    working = f"working:{os.getpid()}"
    while payload := client.lmove("queue", working, "RIGHT", "LEFT"):
        noop(*json.loads(payload)["args"])
        client.lrem(working, 1, payload)


if __name__ == "__main__":
    drain()
