"""The one way to reach Redis: a connection that redis-py opens and that never resends in doubt."""

import contextlib
import os
import re
import select
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import hiredis
import redis

from forkfetch._fast import RespSocket
from forkfetch.errors import ForkfetchError
from forkfetch.store.connection.address import ENCODING_HINT, Address
from forkfetch.store.scripts import Script

SOCKET_ERRORS = (OSError, hiredis.HiredisError)

_LONGEST_SOCKET_PATH = 100
_IDLE_BEFORE_PING = 1.0
_SLOWEST_BYTES_A_SECOND = 1_000_000
# Searched for anywhere, because Redis 6.2 wraps an error that a script met.
_PASSING = re.compile(r"\b(LOADING|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|UNBLOCKED)\b")
_BAD_LOGIN = re.compile(r"NOAUTH|WRONGPASS|without any password configured|no password is set")


class StoreError(ForkfetchError):
    """A call to Redis did not succeed. Unless it is a Refused, the call may still have taken effect."""


class Unavailable(StoreError):
    """Redis cannot be reached, or cannot serve for now."""


class Refused(StoreError):
    """Redis answered with an error."""


class Declined(Unavailable, Refused):
    """Redis answered that it cannot serve for now."""


class Demoted(Declined):
    """The server is no longer the primary. It wrote nothing, so it is safe to ask the new one."""


class Misconfigured(StoreError):
    """The address is wrong for this server, which waiting will not change."""


def _with_deadline(address: Address, timeout: float, **overrides: Any) -> Any:
    options = {**address.options, **overrides, "socket_timeout": timeout, "socket_connect_timeout": timeout}
    opened = address.connection_class(protocol=2, **options)
    opened.connect()
    return opened


def _ask_sentinel(sentinel: "Connection", service: str) -> dict[str, Any]:
    """Where the primary is. The connection is left listening for a change."""
    try:
        found = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    except Refused as error:
        if "unknown command" in str(error):
            raise Misconfigured(f"{sentinel.address} is not a Sentinel. For a single Redis, use redis://.") from None
        raise
    if not found:
        raise Misconfigured(f"The Sentinel at {sentinel.address} knows no service named {service!r}.")
    with contextlib.suppress(StoreError):
        sentinel.call("SUBSCRIBE", "+switch-master")
    return {"host": found[0].decode(), "port": int(found[1])}


def _open(address: Address, timeout: float) -> Any:
    path = address.options.get("path", "")
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return _with_deadline(address, timeout)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Not TMPDIR, which may be as deep.
        os.symlink(path, f"{folder}/s")
        return _with_deadline(address, timeout, path=f"{folder}/s")


class Connection:
    """Connects on first use, and again after any failure. For one thread of one process.

    One that `spins` waits for a reply awake for up to 100 µs, as long as that keeps paying off.
    """

    def __init__(self, address: Address, *, timeout: float | None = None, spins: bool = False) -> None:
        self.address = address
        self.timeout = timeout or address.timeout
        self.spins = spins
        self.resp: RespSocket | None = None
        self.last_used = 0.0
        self._opened: Any = None
        self._sentinel: Connection | None = None

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> RespSocket:
        if self.resp is None:
            try:
                if self.address.sentinels:
                    self._opened = _with_deadline(self.address, self.timeout, **self._find_primary())
                else:
                    self._opened = _open(self.address, self.timeout)
            except (redis.RedisError, OSError, UnicodeError) as error:
                self.close()
                raise self._explain(error) from None
            self.resp = RespSocket(self._opened._sock, self.spins)
        return self.resp

    def _find_primary(self) -> dict[str, Any]:
        sentinels, problems = list(self.address.sentinels), []
        for position, address in enumerate(sentinels):
            self._sentinel = Connection(address, timeout=min(self.timeout, 1))
            try:
                primary = _ask_sentinel(self._sentinel, self.address.service)
            except StoreError as error:
                self.close()
                problems.append(error)
            else:
                self.address.sentinels[:] = sentinels[position:] + sentinels[:position]
                return primary
        if all(isinstance(problem, Misconfigured) for problem in problems):
            raise problems[0]
        raise Unavailable(f"no Sentinel names a primary ({problems[0]})")

    def check_for_failover(self) -> None:
        """Raise Demoted if there has been a failover. It never waits.

        A primary that is replaced while alive goes on confirming writes for about 10 s, and then discards them.
        """
        sentinel = self._sentinel
        while sentinel is not None and sentinel.resp is not None and sentinel._has_input():
            try:
                news = sentinel.resp.sock.recv(65536)
            except OSError:
                news = b""
            if not news:  # Losing a Sentinel is no reason to leave the primary.
                sentinel.close()
            elif f"\n{self.address.service} ".encode() in news:
                self.close()
                raise Demoted("Sentinel has named another primary")

    def close(self) -> None:
        """In a forked child this lets go of the socket and leaves the parent's connection alone."""
        opened, self._opened, self.resp = self._opened, None, None
        if opened is not None:
            opened.disconnect()
        if self._sentinel is not None:
            self._sentinel.close()
            self._sentinel = None

    def is_closed_by_peer(self) -> bool:
        """With no request pending, anything to read is the end of the connection."""
        return self._has_input()

    def _has_input(self) -> bool:
        if self.resp is None:
            return False
        watch = select.poll()
        watch.register(self.resp.sock, select.POLLIN)
        return bool(watch.poll(0))

    def drop_if_stale(self) -> None:
        """Find out that an idle connection is dead before sending it something that cannot be resent."""
        if self.is_closed_by_peer():
            self.close()
        elif self.resp is not None and time.monotonic() - self.last_used > _IDLE_BEFORE_PING:
            try:
                self.call("PING", timeout=min(self.timeout, 1))
            except StoreError:
                self.close()

    def call(self, *command: object, timeout: float | None = None) -> Any:
        if self._sentinel is not None:
            self.check_for_failover()
        resp = self.resp or self.connect()
        try:
            if timeout is not None:
                resp.sock.settimeout(timeout)
            return resp.request(command)
        except SOCKET_ERRORS as error:
            raise self.failed(error) from None
        except BaseException:  # Such as a job's timeout: the reply on its way would answer the next call.
            self.close()
            raise
        finally:
            self.last_used = time.monotonic()
            if timeout is not None and self.resp is resp:
                resp.sock.settimeout(self.timeout)

    def run(self, script: Script, *args: object, timeout: float | None = None) -> Any:
        size = 0
        for arg in args:
            if type(arg) is bytes:
                size += len(arg)
        if size > _SLOWEST_BYTES_A_SECOND:  # Or over a slow network a large job could never be moved.
            timeout = (timeout or self.timeout) + size / _SLOWEST_BYTES_A_SECOND
        try:
            return self.call(b"EVALSHA", script.sha, b"0", *args, timeout=timeout)
        except Refused as error:
            if not str(error).startswith("NOSCRIPT"):
                raise
        return self.call(b"EVAL", script.source, b"0", *args, timeout=timeout)

    def pipeline(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        packed = [hiredis.pack_command(command) for command in commands]
        self.check_for_failover()
        resp = self.connect()
        try:
            resp.sock.sendall(b"".join(packed))
            return [resp.reply() for _ in packed]
        except BaseException as error:
            self.close()
            if isinstance(error, SOCKET_ERRORS):
                raise self.failed(error) from None
            raise

    def failed(self, error: Exception) -> StoreError:
        """Classify an error from the socket. Unless Redis merely refused, the next call connects anew."""
        explained = self._explain(error)
        if type(explained) is not Refused or "max number of clients" in str(error):
            self.close()
        return explained

    def _explain(self, error: Exception) -> StoreError:
        text = str(error) or type(error).__name__
        if isinstance(error, redis.AuthenticationError) or _BAD_LOGIN.search(text):
            return Misconfigured(
                f"Redis at {self.address} did not accept the user name and password, or the lack of them. "
                f"Check them in the URL, and {ENCODING_HINT}."
            )
        if isinstance(error, redis.exceptions.NoPermissionError):  # While connecting.
            return Misconfigured(f"The user of {self.address} needs more rights: {text}")
        if "CERTIFICATE_VERIFY_FAILED" in text:
            return Misconfigured(
                f"The certificate of {self.address} could not be verified ({text}). "
                "Add ?ssl_ca_certs=FILE to the URL, or ?ssl_cert_reqs=none to switch verification off."
            )
        if "DB index is out of range" in text or "SELECT is not allowed" in text:
            return Misconfigured(f"{self.address} has no such database ({text}). Use /0; Cluster is not supported.")
        if "unknown command" in text:  # Redis would go on to quote the arguments, which may be a password.
            return Refused(text.partition(", with args")[0])
        if "READONLY" in text or isinstance(error, redis.ReadOnlyError):
            return Demoted(text)
        if _PASSING.search(text):
            return Declined(text)
        if isinstance(error, hiredis.ReplyError) or "max number of clients" in text:
            return Refused(text)
        return Unavailable(text)
