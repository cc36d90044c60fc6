"""Having redis-py open a socket and log in."""

import os
import tempfile
from typing import Any

import redis

from forkfetch.redis import credentials, probing
from forkfetch.redis.address import Address
from forkfetch.redis.errors import BadLogin, Misconfigured, StoreError, Unavailable, explain
from forkfetch.redis.memory import Endpoint

_LONGEST_SOCKET_PATH = 100


class _CertifiedAs(redis.SSLConnection):
    """A Cluster may name its nodes by their addresses, while their certificate has only the name in the URL."""

    def __init__(self, certified_as: str, **options: Any) -> None:
        super().__init__(**options)
        self.certified_as = certified_as

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        host, self.host = self.host, self.certified_as
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


def _connected(kind: Any, options: dict[str, Any], **overrides: Any) -> Any:
    opened = kind(protocol=2, **options | overrides)
    opened.connect()
    return opened


def _open(address: Address, options: dict[str, Any]) -> Any:
    if len(os.fsencode(path := options.get("path", ""))) > _LONGEST_SOCKET_PATH:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Not TMPDIR, which may be as deep.
            os.symlink(path, f"{folder}/s")
            return _connected(address.connection_class, options, path=f"{folder}/s")
    try:
        return _connected(address.connection_class, options)
    except redis.ConnectionError as error:
        if "mismatch" not in str(error) or not address.nodes or options["host"] == address.nodes[0].host:
            raise
    return _connected(_CertifiedAs, options, certified_as=address.nodes[0].host)


def _why_not(address: Address, options: dict[str, Any], error: Exception) -> StoreError:
    explained = explain(error, address)
    if isinstance(explained, BadLogin) and address.memory.has_worked:
        if address.memory.is_cluster:
            return Unavailable(
                f"The node {options['host']}:{options['port']} refused the login, which every node needs."
            )
        if address.credentials:  # The next token may be good.
            return Unavailable(str(explained))
    is_unclear = type(explained) is Unavailable and "host" in options and probing.was_accepted(error)
    if address.memory.has_worked or not is_unclear:
        return explained
    endpoint = Endpoint(options["host"], options.get("port", 6379))
    return probing.diagnose(address, endpoint, error, min(options["socket_timeout"], 1)) or explained


def fetch_login(address: Address) -> dict[str, Any]:
    """Once the function has worked, its failure is taken for one that will pass."""
    try:
        return credentials.fetch(address.credentials) if address.credentials else {}
    except credentials.NoLogin as error:
        raise (Unavailable if address.memory.has_worked else Misconfigured)(str(error)) from None


def open_connection(address: Address, endpoint: Endpoint | None, login: dict[str, Any], timeout: float) -> Any:
    """To the URL's own host or socket, unless an `endpoint` is given."""
    options = address.options | login | (endpoint._asdict() if endpoint else {})
    options["socket_timeout"] = options["socket_connect_timeout"] = timeout
    try:
        opened = _open(address, options)
    except (redis.RedisError, OSError, UnicodeError) as error:
        raise _why_not(address, options, error) from None
    except (ValueError, LookupError, TypeError, OverflowError, ImportError) as error:
        raise Misconfigured(
            f"One of the ?options in the URL of {address} has a value that cannot be used ({type(error).__name__}). "
            "Correct it, or take it out."
        ) from None
    address.memory.has_worked = True
    return opened
