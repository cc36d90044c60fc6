"""What forkfetch asks of Redis, and checking that a user may do it all, without doing any of it."""

import os
import socket
import time
from collections.abc import Sequence

from forkfetch.protocol.keys import OLD_WORK_SUFFIX, SIGNALS_SUFFIX, WORK_SUFFIX, Keys
from forkfetch.redis import Connection
from forkfetch.redis.errors import (
    Forbidden,
    Misconfigured,
    Refused,
    StoreError,
    Unavailable,
    enough_rights,
    key_rule,
)

# What masters, workers and housekeepers cannot do without, by arguments that will do. Redis counts those first.
NEEDED = {
    "": "TIME",
    "0 1 key": "EVAL EVALSHA",
    "key": "DEL EXISTS GET HGETALL HKEYS LLEN PERSIST PTTL RPOP SMEMBERS TYPE ZCARD",
    "key 0": "EXPIRE HDEL HEXISTS HGET HMGET INCRBY LINDEX LPOS LPUSH PEXPIRE RPUSH SADD SET SETNX SISMEMBER SREM "
    "ZREM ZSCAN ZSCORE",
    "key 0 0": "HINCRBY HSET HSETNX LRANGE LREM LTRIM ZADD ZCOUNT ZRANGE ZRANGEBYSCORE ZREMRANGEBYRANK "
    "ZREMRANGEBYSCORE ZREVRANGEBYSCORE",
    "key key LEFT LEFT": "LMOVE",
}
WITH_FALLBACK = "BLMOVE CLUSTER DISCARD HSCAN INFO MULTI PING SHUTDOWN XREAD"
FOR_LANES = "XADD"
FOR_THE_MIGRATION = "RENAME"
FOR_TOOLS = "DBSIZE LSET MEMORY SCAN ZREVRANGE"

_MOST_KEYS_SHOWN = 4


def _commands(keys: Keys) -> list[tuple[str, ...]]:
    return [
        (name, *(keys.nothing if word == "key" else word for word in arguments.split()))
        for arguments, names in NEEDED.items()
        for name in names.split()
    ]


def _key_names(keys: Keys, identity: str, queues: Sequence[str]) -> list[str]:
    """One of each kind that a master uses."""
    others = [name for kind, name in vars(keys).items() if kind not in ("prefix", "heartbeat", "queue")]
    today = time.strftime("%Y-%m-%d", time.gmtime())
    return [
        *(keys.heartbeat + identity + suffix for suffix in ("", WORK_SUFFIX, OLD_WORK_SUFFIX, SIGNALS_SUFFIX)),
        *(keys.queue + queue for queue in queues),
        *(name + identity if name.endswith(":") else name for name in others),
        *(f"{name}:{today}" for name in (keys.processed, keys.failed)),
    ]


def _refusals_when_queued(connection: Connection, commands: list[tuple[str, ...]]) -> dict[str, Forbidden]:
    """Redis checks a command as it queues it. Where there are no transactions, nothing can be found out."""
    try:
        connection.call("MULTI")  # On its own: were it refused, what follows would run.
    except Unavailable:
        raise
    except Refused:
        return {}
    *replies, discarded = connection.try_once([*commands, ("DISCARD",)])
    if isinstance(discarded, StoreError):
        connection.close()  # Which discards them too.
    answers = zip(commands, replies, strict=True)
    return {command[0]: reply for command, reply in answers if isinstance(reply, Forbidden)}


def check_commands(connection: Connection) -> None:
    refusals = _refusals_when_queued(connection, _commands(connection.keys))
    unknown = {name for name, refusal in refusals.items() if "unknown command" in str(refusal)}
    if missing := sorted(unknown - {"TIME"}):  # Scripts can do without that one.
        raise Misconfigured(
            f"Redis at {connection.address} has no {', '.join(missing)}. "
            "Use Redis 6.2 or later, or Valkey, and take any such command out of its rename-command settings."
        )
    if denied := sorted(name for name, refusal in refusals.items() if "to run the" in str(refusal)):
        raise Misconfigured(
            f"The user of {connection.address} needs more rights: it may not run {', '.join(denied)}. "
            f"Add {' '.join(f'+{name.lower()}' for name in denied)} to its ACL. {enough_rights(connection.address)}"
        )


def check_keys(connection: Connection, identity: str | None, queues: Sequence[str]) -> None:
    """With no `identity`, for a master on this host."""
    names = _key_names(connection.keys, identity or f"{socket.gethostname()}:{os.getpid()}:{'0' * 12}", queues)
    # A script must have the right to read and write each key that it declares, even one that does nothing.
    replies = connection.try_each(("EVAL", "return", 1, name) for name in names)
    answers = zip(names, replies, strict=True)
    if denied := [name for name, reply in answers if isinstance(reply, Forbidden) and "to access" in str(reply)]:
        shown = ", ".join(map(repr, denied[:_MOST_KEYS_SHOWN])) + (" and more" if denied[_MOST_KEYS_SHOWN:] else "")
        narrower = "" if connection.keys.prefix else ", or set a namespace, so that all the keys share a prefix"
        raise Misconfigured(
            f"The user of {connection.address} needs more rights: it may not read and write the keys {shown}. "
            f"Add {key_rule(connection.address)} to its ACL{narrower}."
        )
