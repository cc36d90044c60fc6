"""A client that sees one namespace as if it were the whole database."""

from typing import Any

import redis

_NO_KEY = {
    "ACL", "BGSAVE", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "DBSIZE", "DEBUG", "DISCARD", "ECHO", "EVAL", "EXEC",
    "FLUSHALL", "INFO", "MONITOR", "MULTI", "PING", "SAVE", "SCRIPT", "SLOWLOG", "TIME",
}  # fmt: skip
_KEYS_AT = {
    **dict.fromkeys(("DEL", "EXISTS", "MGET"), slice(1, None)),
    **dict.fromkeys(("COPY", "LMOVE", "RENAME"), slice(1, 3)),
    "OBJECT": slice(2, 3),
}


class NamespacedRedis(redis.Redis):
    prefix = b""

    def _within(self, command: tuple[Any, ...]) -> list[Any]:
        words, name = list(command), command[0].split()[0].upper()
        if name not in _NO_KEY:
            where = _KEYS_AT.get(name, slice(1, 2))
            words[where] = [self.prefix + (key.encode() if isinstance(key, str) else key) for key in words[where]]
        return words

    def execute_command(self, *command: Any, **options: Any) -> Any:
        return super().execute_command(*self._within(command), **options)

    def pipeline(self, *args: Any, **kwargs: Any) -> Any:
        made = super().pipeline(*args, **kwargs)
        queue = made.execute_command
        made.execute_command = lambda *command, **options: queue(*self._within(command), **options)
        return made


def client_within(url: str, namespace: str, **options: Any) -> NamespacedRedis:
    client = NamespacedRedis.from_url(url, protocol=2, **{"socket_timeout": 60, **options})
    prefix = client.prefix = f"{{{namespace}}}:".encode()
    client.set_response_callback("KEYS", lambda keys, **_: [key.removeprefix(prefix) for key in keys])
    return client


def prefix_of(client: redis.Redis) -> bytes:
    return client.prefix if isinstance(client, NamespacedRedis) else b""
