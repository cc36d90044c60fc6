"""Which Redis to use, from what the flags, the app and the environment each say."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forkfetch.errors import ConfigError
from forkfetch.redis import credentials
from forkfetch.redis.address import EMBEDDED_FOLDER, NAMESPACE_FIX, Address, embedded_in, parse
from forkfetch.redis.credentials import Credentials

_LONGEST_NAMESPACE = 100
_URL_OPTION = "--redis-url, redis_url= or Django's FORKFETCH['REDIS_URL']"
_NAMESPACE_OPTION = "--namespace, namespace= or Django's FORKFETCH['NAMESPACE']"
_CREDENTIALS_OPTION = "--credentials, credentials= or Django's FORKFETCH['CREDENTIALS']"


class RedisChoice(NamedTuple):
    """What is None is left to the next source."""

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


def _first_set(given: Iterable[str | None], option: str, *variables: str) -> str | None:
    """An empty value is mostly a secret or a template that was not filled in. Passing it over would misplace jobs."""
    sources = [(f"The value of {option}", "leave it out", value) for value in given]
    sources += [(f"The variable {name}", "unset it", os.environ.get(name)) for name in variables]
    for source, fix, value in sources:
        if value is None:
            continue
        if not value.removeprefix("\ufeff").strip():
            raise ConfigError(f"{source} is empty, so jobs could go to the wrong place. Fill it in, or {fix}.")
        return value
    return None


def resolve(*choices: RedisChoice) -> Address:
    """Each part from the first choice that has it, else from the environment. With no URL it is the embedded server."""
    url = _first_set((each.redis_url for each in choices), _URL_OPTION, "FORKFETCH_REDIS_URL", "REDIS_URL")
    namespace = _first_set((each.namespace for each in choices), _NAMESPACE_OPTION, "FORKFETCH_NAMESPACE")
    address = parse(url) if url else embedded_in(Path.cwd() / EMBEDDED_FOLDER)
    address = address.within(checked_namespace(namespace or ""))
    if len(address.nodes) > 1 and not address.namespace:
        raise ConfigError(f"{address} names several nodes, so it is a Redis Cluster. {NAMESPACE_FIX}")
    if address.embedded:  # That has no login.
        return address
    login = next((each.credentials for each in choices if each.credentials is not None), None)
    if not callable(login) and (login := _first_set([login], _CREDENTIALS_OPTION, "FORKFETCH_CREDENTIALS")) is None:
        return address
    return replace(address, credentials=credentials.load(credentials.checked(login)))
