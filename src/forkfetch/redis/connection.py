"""The one way to reach Redis: a connection that redis-py opens and that never resends in doubt."""

import contextlib
import functools
import math
import random
import time
from collections.abc import Iterable
from typing import Any

import hiredis

from forkfetch.protocol import policy
from forkfetch.protocol.payloads import encode
from forkfetch.protocol.scripts import MOST_ARGUMENTS, Script, joined
from forkfetch.redis import cluster, opening
from forkfetch.redis._resp import RespSocket, pack
from forkfetch.redis.address import Address
from forkfetch.redis.errors import (
    SOCKET_ERRORS,
    Demoted,
    Migrating,
    Redirected,
    Refused,
    StoreError,
    Unavailable,
    explain,
)
from forkfetch.redis.memory import Endpoint
from forkfetch.redis.sentinels import Sentinels

_IDLE_BEFORE_PING = 1.0
_SILENCE_BEFORE_PING = 0.05
_SLOWEST_BYTES_A_SECOND = 1_000_000
_RENEW_WITHIN = 120.0  # Libraries hand out a token until it has 5 minutes left.
_JITTER = random.SystemRandom()  # Jobs may have seeded the shared one.


class _Patience:
    """For a Cluster whose slot is moving or failing over. It is given as long as a Redis that is silent."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.tries = 0

    def wait(self) -> bool:
        """False once the time is up. The first try, which mostly follows a MOVED, comes at once."""
        if self.tries:
            if (left := self.deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(policy.doubling(self.tries - 1, first=0.005, most=0.1), left))
        self.tries += 1
        return True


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
        self.endpoint: Endpoint | None = None  # Where Sentinel or a Cluster sent this connection.
        self.times_opened = 0  # Each may have reached another server.
        self._may_go_stale = bool(address.sentinels or address.credentials)
        self._renew_at = math.inf

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.address.memory.close_sentinels()

    def connect(self) -> RespSocket:
        if self.resp is None:
            primary = self._sentinels.find_primary(min(self.timeout, 1)) if self._sentinels else None
            login = opening.fetch_login(self.address)
            if cluster.is_possible(self.address):
                cluster.connect(self.address, self.timeout, functools.partial(self._open_node, login))
            else:
                self._open(primary, login, self.timeout)
        assert self.resp is not None
        return self.resp

    def _open(self, endpoint: Endpoint | None, login: dict[str, Any], timeout: float) -> None:
        """One try, at one server."""
        self.endpoint = endpoint
        try:
            self._opened = opening.open_connection(self.address, endpoint, login, timeout)
        except StoreError as error:
            self._give_up_server(error)
            raise
        self.times_opened += 1
        self._opened._sock.settimeout(self.timeout)
        self.resp = RespSocket(self._opened._sock, self.spins)
        if login:
            self._renew_at = time.monotonic() + _RENEW_WITHIN * _JITTER.uniform(0.75, 1)

    def _open_node(self, login: dict[str, Any], node: Endpoint, timeout: float) -> None:
        """Raises unless the node has the namespace's slot, since a command with no key would not be redirected."""
        commands: list[tuple[str, ...]] = [("EXISTS", self.keys.nothing)]
        if time.monotonic() > self.address.memory.nodes_hold_until:
            commands.append(("CLUSTER", "SLOTS"))
        try:
            self._open(node, login, timeout)
            probe, *slots = self.try_once(commands, timeout)
            if slots and not isinstance(slots[0], Unavailable):
                cluster.learn_nodes(self.address, node, slots[0])
        except BaseException:
            self.close()
            raise
        if isinstance(probe, Redirected) and not isinstance(probe, Migrating):
            raise self.failed(probe)

    def primaries(self) -> list[Address]:
        """The address of each primary of a Cluster, or else just this connection's own."""
        [slots] = self.try_each([("CLUSTER", "SLOTS")]) if self.address.memory.is_cluster else [None]
        if not isinstance(slots, list) or self.endpoint is None:
            return [self.address]
        return cluster.primaries(self.address, self.endpoint, slots)

    def check_before_sending(self) -> None:
        """Raises Demoted if Sentinel now names another server than the one that this is connected to."""
        if self._sentinels is not None and self.resp is not None and self._sentinels.primary() != self.endpoint:
            self.close()
            raise Demoted("Sentinel has named another primary")
        if self.resp is not None and time.monotonic() > self._renew_at:
            self._renew()

    def _renew(self) -> None:
        """Before the server ends it for its age, which could leave an enqueue in doubt. If that fails, it stays."""
        self._renew_at = time.monotonic() + _RENEW_WITHIN / 4
        other = Connection(self.address, timeout=self.timeout, spins=self.spins)
        try:
            other.connect()
        except StoreError:
            return
        self.close()
        self.times_opened += other.endpoint != self.endpoint
        self._opened, self.resp, self.endpoint = other._opened, other.resp, other.endpoint
        self._renew_at = other._renew_at

    def close(self) -> None:
        """In a forked child this lets go of the socket and leaves the parent's connection alone."""
        opened, self._opened, self.resp = self._opened, None, None
        if opened is not None:
            opened.disconnect()

    def is_closed_by_peer(self) -> bool:
        """With no request pending, anything to read is the end of the connection."""
        return self.resp is not None and self.resp.has_input()

    def drop_if_closed_by_peer(self) -> None:
        if self.is_closed_by_peer():
            self.close()

    def drop_if_stale(self) -> None:
        """Find out that an idle connection is dead before sending it something that cannot be resent."""
        self.drop_if_closed_by_peer()
        if self.resp is not None and time.monotonic() - self.last_used > _IDLE_BEFORE_PING:
            try:
                self.call("PING", timeout=min(self.timeout, 1))
            except StoreError:
                self.close()

    def call(self, *command: object, timeout: float | None = None) -> Any:
        return self._send(pack(command), timeout)

    def _send(self, command: bytes, timeout: float | None) -> Any:
        if len(command) > _SLOWEST_BYTES_A_SECOND:  # Or over a slow network a large job could never be moved.
            timeout = (timeout or self.timeout) + len(command) / _SLOWEST_BYTES_A_SECOND
        if self._may_go_stale:
            self.check_before_sending()
        patience = None
        while True:
            try:
                return self._send_once(command, timeout)
            except Redirected:
                patience = patience or _Patience(self.timeout)
                if not patience.wait():
                    raise

    def _send_once(self, command: bytes, timeout: float | None) -> Any:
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
        if len(payloads) > MOST_ARGUMENTS:
            rendered, header, payloads = script.rendered_for(self.keys, is_joined=True), *joined(header, payloads)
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
        replies = self.try_each(commands)
        if refusal := next((reply for reply in replies if isinstance(reply, StoreError)), None):
            raise self.failed(refusal)
        return replies

    def try_each(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """As `pipeline`, but a command that does not succeed may have its StoreError for a reply."""
        unanswered, patience = dict(enumerate(commands)), _Patience(self.timeout)
        replies: list[Any] = [None] * (count := len(unanswered))
        self.check_before_sending()
        while unanswered and patience.wait():
            try:
                self.connect()
                answers = self.try_once(unanswered.values())
            except StoreError as error:
                if len(unanswered) == count and not isinstance(error, Redirected):
                    raise
                answers = [error] * len(unanswered)  # To raise would hide that the others took effect.
            for at, answer in zip(list(unanswered), answers, strict=True):
                replies[at] = answer
                if not isinstance(answer, Redirected):
                    del unanswered[at]
            if unanswered and self.resp is not None:
                self.failed(replies[max(unanswered)])
        return replies

    def try_each_unless_away(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """As `try_each`, but a refusal which says that Redis is away is raised."""
        replies = self.try_each(commands)
        if away := next((reply for reply in replies if isinstance(reply, Unavailable)), None):
            self.failed(away)
            raise away
        return replies

    def try_once(self, commands: Iterable[tuple[Any, ...]], timeout: float | None = None) -> list[Any]:
        """As `try_each`, but only on the socket that is open now, as a transaction needs."""
        packed, resp = [pack(command) for command in commands], self.resp
        assert resp is not None
        try:
            if timeout is not None:
                resp.sock.settimeout(timeout)
            resp.sock.sendall(b"".join(packed))
            replies = [self._reply_or_refusal(resp), *self.further_replies(len(packed) - 1)] if packed else []
            if timeout is not None:
                resp.sock.settimeout(self.timeout)
        except BaseException as error:
            self.close()
            if isinstance(error, SOCKET_ERRORS):
                raise self.failed(error) from None
            raise
        return replies

    def further_replies(self, count: int) -> list[Any]:
        """The replies or refusals that follow a pipeline's first. An error of the socket is left to the caller.

        Once Valkey 9.1 has held a long pipeline, as it does while a slot is handed over, it goes on with the rest only
        when more bytes come. So a silence between two replies is met with a PING.
        """
        resp, replies, pings = self.resp, list[Any](), 0
        assert resp is not None
        timeout = resp.sock.gettimeout()
        while len(replies) < count:
            resp.sock.settimeout(_SILENCE_BEFORE_PING)
            with contextlib.suppress(TimeoutError):
                while len(replies) < count:
                    replies.append(self._reply_or_refusal(resp))
            resp.sock.settimeout(timeout)
            if len(replies) < count:
                resp.sock.sendall(pack(("PING",)))
                pings += 1
                replies.append(self._reply_or_refusal(resp))
        for _ in range(pings):
            self._reply_or_refusal(resp)
        return replies

    def _reply_or_refusal(self, resp: RespSocket) -> Any:
        try:
            return resp.reply()
        except hiredis.ReplyError as error:
            return explain(error, self.address)

    def failed(self, error: Exception) -> StoreError:
        """Classify an error from the socket. Unless Redis merely refused, the next call connects anew."""
        explained = explain(error, self.address)
        is_away = isinstance(explained, Unavailable) and not isinstance(explained, Migrating)
        if is_away or not isinstance(explained, Refused) or "max number of clients" in str(error):
            self._give_up_server(explained)
        return explained

    def _give_up_server(self, error: StoreError) -> None:
        self.close()
        self.address.memory.primary_failed = True
        if self.address.nodes and self.address.namespace:
            cluster.note_failure(self.address, self.endpoint or self.address.nodes[0], error)
