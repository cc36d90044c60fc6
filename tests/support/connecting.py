"""forkfetch's own connection, in the namespace that `--cluster` has set."""

from forkfetch.store.connection import Connection
from forkfetch.store.connection.choices import RedisChoice, resolve


def connect(url, **options):
    return Connection(resolve(RedisChoice(url)), **options)
