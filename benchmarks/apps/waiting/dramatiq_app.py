from collections.abc import Iterable

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from redis import BlockingConnectionPool, Redis

from benchmarks.apps.waiting.plain_work import work
from benchmarks.apps.work import REDIS_URL

# The default pool refuses the 101st thread. Sharing a few connections is also faster and smaller than one each.
client = Redis(connection_pool=BlockingConnectionPool.from_url(REDIS_URL, max_connections=50))
dramatiq.set_broker(RedisBroker(client=client))


@dramatiq.actor
def wait(n: int) -> None:
    work(n)


def send(job: str, numbers: Iterable[int]) -> None:
    for n in numbers:
        wait.send(n)
