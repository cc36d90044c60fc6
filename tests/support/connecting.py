"""forkfetch's own connection, by default in the namespace that `--cluster` has set."""

from forkfetch.redis import Connection
from forkfetch.redis.choices import RedisChoice, resolve


def connect(url, namespace=None, **options):
    return Connection(resolve(RedisChoice(url, namespace)), **options)
