"""Which Redis to use, from what the flags, the app and the environment each say."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forkfetch.errors import ConfigError
from forkfetch.redis import credentials
from forkfetch.redis.address import EMBEDDED_FOLDER, NAMESPACE_FIX, Address, embedded_in, parse
from forkfetch.redis.credentials import Credentials

_LONGEST_NAMESPACE = 100


class RedisChoice(NamedTuple):
    """What is None or blank is left to the next source."""

    redis_url: str | None = None
    namespace: str | None = None
    credentials: Any = None  # A function, or its path.

    def changed(self, redis_url: str | None, namespace: str | None, login: Credentials | str | None) -> "RedisChoice":
        """With those that are not None. The URL is checked at first use, as an app may be imported without Redis."""
        return RedisChoice(
            self.redis_url if redis_url is None else redis_url,
            self.namespace if namespace is None else checked_namespace(namespace),
            self.credentials if login is None else credentials.checked(login),
        )


def checked_namespace(given: object) -> str:
    if not isinstance(given, str):
        raise ConfigError(f"The namespace must be a string, like 'shop'. This is of type {type(given).__name__}.")
    name = given.removeprefix("\ufeff").strip()
    if "://" in name:  # It may hold a password.
        raise ConfigError("The namespace is a URL. Give a short name, like shop, and the URL as the Redis URL.")
    if len(name) > _LONGEST_NAMESPACE:
        raise ConfigError(f"The namespace has {len(name):,} characters. Use {_LONGEST_NAMESPACE} at most.")
    if "{" in name or "}" in name:
        raise ConfigError(f"The namespace {name!r} has braces. Leave them out: shop gives keys that start {{shop}}:.")
    if not name.isprintable():
        raise ConfigError(f"The namespace {name!r} has a control character. Use printable ones, as in shop-staging.")
    return name


def _first(*given: Any) -> Any:
    return next((each for each in given if each is not None and (not isinstance(each, str) or each.strip())), None)


def resolve(*choices: RedisChoice) -> Address:
    """Each part from the first choice that has it, else from the environment. With no URL it is the embedded server."""
    from_variables = RedisChoice(*(os.environ.get(f"FORKFETCH_{name.upper()}") for name in RedisChoice._fields))
    chosen = RedisChoice(*map(_first, *choices, from_variables, RedisChoice(os.environ.get("REDIS_URL"))))
    address = parse(chosen.redis_url) if chosen.redis_url else embedded_in(Path.cwd() / EMBEDDED_FOLDER)
    address = address.within(checked_namespace("" if chosen.namespace is None else chosen.namespace))
    if len(address.nodes) > 1 and not address.namespace:
        raise ConfigError(f"{address} names several nodes, so it is a Redis Cluster. {NAMESPACE_FIX}")
    if chosen.credentials is None or address.embedded:  # That has no login.
        return address
    return replace(address, credentials=credentials.load(credentials.checked(chosen.credentials)))
