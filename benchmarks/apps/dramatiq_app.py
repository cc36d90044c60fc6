from collections.abc import Iterable
from time import monotonic

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.apps.work import KEEPS_RESULTS, REDIS_URL, RESULT_TTL, hold, ran

broker = RedisBroker(url=REDIS_URL)
dramatiq.set_broker(broker)
if KEEPS_RESULTS:
    backend = RedisBackend(url=REDIS_URL)
    broker.add_middleware(Results(backend=backend, store_results=True, result_ttl=RESULT_TTL * 1000))


@dramatiq.actor
def noop(n: int) -> int | None:
    ran[n] = monotonic()
    return n if KEEPS_RESULTS else None  # It warns of each result that it does not keep.


@dramatiq.actor
def hold_until_released(n: int) -> None:
    hold(n)


JOBS = {"noop": noop, "hold": hold_until_released}


def send(job: str, numbers: Iterable[int]) -> None:
    enqueue = JOBS[job].send
    for n in numbers:
        enqueue(n)
