"""The one way to reach Redis: a connection that redis-py opens and that never resends in doubt."""

import os
import select
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import hiredis
import redis

from forkfetch.encoding.payloads import encode
from forkfetch.store.connection import probing
from forkfetch.store.connection._resp import RespSocket, pack
from forkfetch.store.connection.address import Address
from forkfetch.store.connection.errors import SOCKET_ERRORS, Demoted, Refused, StoreError, Unavailable, explain
from forkfetch.store.connection.memory import Endpoint
from forkfetch.store.connection.sentinels import Sentinels
from forkfetch.store.scripts import Script

_LONGEST_SOCKET_PATH = 100
_IDLE_BEFORE_PING = 1.0
_SLOWEST_BYTES_A_SECOND = 1_000_000


def _with_deadline(address: Address, timeout: float, **overrides: Any) -> Any:
    options = {**address.options, **overrides, "socket_timeout": timeout, "socket_connect_timeout": timeout}
    opened = address.connection_class(protocol=2, **options)
    opened.connect()
    return opened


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
        self.keys = address.keys
        self.timeout = timeout or address.timeout
        self.spins = spins
        self.resp: RespSocket | None = None
        self.last_used = 0.0
        self._opened: Any = None
        self._sentinels = Sentinels(address, Connection) if address.sentinels else None
        self._primary: Endpoint | None = None  # Where Sentinel sent this connection.

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.address.memory.close_sentinels()

    def connect(self) -> RespSocket:
        if self.resp is None:
            if self._sentinels is not None:
                self._primary = self._sentinels.find_primary(min(self.timeout, 1))
            try:
                if self._primary is not None:
                    self._opened = _with_deadline(self.address, self.timeout, **self._primary._asdict())
                else:
                    self._opened = _open(self.address, self.timeout)
            except (redis.RedisError, OSError, UnicodeError) as error:
                self.address.memory.primary_failed = True
                raise self._why_not_connected(error) from None
            self.address.memory.has_worked = True
            self.resp = RespSocket(self._opened._sock, self.spins)
        return self.resp

    def _why_not_connected(self, error: Exception) -> StoreError:
        address, options = self.address, self.address.options
        explained = explain(error, address)
        is_unclear = type(explained) is Unavailable and "host" in options and probing.was_accepted(error)
        if address.memory.has_worked or not is_unclear:
            return explained
        endpoint = self._primary or Endpoint(options["host"], options.get("port", 6379))
        return probing.diagnose(address, endpoint, error, min(self.timeout, 1)) or explained

    def check_for_failover(self) -> None:
        """Raise Demoted if Sentinel now names another server than the one that this is connected to."""
        if self._sentinels is not None and self.resp is not None and self._sentinels.primary() != self._primary:
            self.close()
            raise Demoted("Sentinel has named another primary")

    def close(self) -> None:
        """In a forked child this lets go of the socket and leaves the parent's connection alone."""
        opened, self._opened, self.resp = self._opened, None, None
        if opened is not None:
            opened.disconnect()

    def is_closed_by_peer(self) -> bool:
        """With no request pending, anything to read is the end of the connection."""
        return self.has_input()

    def has_input(self) -> bool:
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
        return self._send(pack(command), timeout)

    def _send(self, command: bytes, timeout: float | None) -> Any:
        if len(command) > _SLOWEST_BYTES_A_SECOND:  # Or over a slow network a large job could never be moved.
            timeout = (timeout or self.timeout) + len(command) / _SLOWEST_BYTES_A_SECOND
        if self._sentinels is not None:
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

    def run(self, script: Script, request: object, *payloads: bytes, timeout: float | None = None) -> Any:
        """`request` goes as JSON. Leave out what is None, since Lua takes a null for true."""
        rendered, header = script.rendered_for(self.keys), encode(request)
        try:
            try:
                return self._send(pack((*rendered.by_hash, header), payloads), timeout)
            except Refused as error:
                if not str(error).startswith("NOSCRIPT"):
                    raise
            return self._send(pack((*rendered.by_source, header), payloads), timeout)
        except StoreError as error:
            error.args = (script.locate(str(error)),)
            raise

    def pipeline(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        return self._send_all(commands, RespSocket.reply)

    def try_each(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """As `pipeline`, but a command that Redis refuses has its StoreError for a reply."""
        return self._send_all(commands, self._reply_or_refusal)

    def try_each_unless_away(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """As `try_each`, but a refusal which says that Redis is away is raised."""
        replies = self.try_each(commands)
        if away := next((reply for reply in replies if isinstance(reply, Unavailable)), None):
            self.failed(away)
            raise away
        return replies

    def _reply_or_refusal(self, resp: RespSocket) -> Any:
        try:
            return resp.reply()
        except hiredis.ReplyError as error:
            return explain(error, self.address)

    def _send_all(self, commands: Iterable[tuple[Any, ...]], read: Callable[[RespSocket], Any]) -> list[Any]:
        packed = [pack(command) for command in commands]
        self.check_for_failover()
        resp = self.connect()
        try:
            resp.sock.sendall(b"".join(packed))
            return [read(resp) for _ in packed]
        except BaseException as error:
            self.close()
            if isinstance(error, SOCKET_ERRORS):
                raise self.failed(error) from None
            raise

    def failed(self, error: Exception) -> StoreError:
        """Classify an error from the socket. Unless Redis merely refused, the next call connects anew."""
        explained = explain(error, self.address)
        if (
            isinstance(explained, Unavailable)
            or not isinstance(explained, Refused)
            or "max number of clients" in str(error)
        ):
            self.close()
            self.address.memory.primary_failed = True
        return explained
