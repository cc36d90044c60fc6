"""A Redis inside this process, with a clock that can jump, and the connections to it. No socket is opened."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import fakeredis
import hiredis
import redis

from forkfetch.redis import Connection
from forkfetch.redis._resp import pack
from forkfetch.redis.address import Address
from forkfetch.redis.errors import explain
from forkfetch.redis.pool import Pool
from forkfetch.testing.interpreter import Interpreter

P = ParamSpec("P")
T = TypeVar("T")


class Server:
    """fakeredis holds the data. `on_command` sees each command that it has accepted. Only locks expire."""

    def __init__(self, on_command: Callable[[list[bytes]], None]) -> None:
        self.address = Address("capture", None, {})
        self.lock = threading.RLock()
        self.jumped = 0.0  # In seconds, over all jumps.
        self.command_time = 0.0  # What TIME says. It stands still during a script.
        self._on_command = on_command
        self._interpreter = Interpreter(self._run_plain)
        self._data = fakeredis.FakeRedisConnection(server=fakeredis.FakeServer(), protocol=2)
        self._lock_prefix = self.address.keys.lock.encode()

    def clock(self) -> float:
        return time.time() + self.jumped

    def jump_to(self, jumped: float) -> None:
        """fakeredis expires keys by the real clock, so the locks that lapse in the jump are deleted here."""
        with self.lock:
            self.jumped = max(self.jumped, jumped)
            for digest in self._ask(b"ZRANGEBYSCORE", self.address.keys.locks, "-inf", self.clock()):
                self._ask(b"DEL", self._lock_prefix + digest)
                self._ask(b"ZREM", self.address.keys.locks, digest)

    def run(self, command: list[bytes]) -> Any:
        """Returns the reply, which may be a ReplyError."""
        with self.lock:
            self.command_time = round(self.clock(), 6)
            if command[0] not in (b"EVAL", b"EVALSHA"):
                return self._run_plain(command)
            name, script, key_count, *rest = command
            sha = self._interpreter.load(script) if name == b"EVAL" else script
            return self._interpreter.run(sha, rest[: int(key_count)], rest[int(key_count) :])

    def _run_plain(self, command: list[bytes]) -> Any:
        if command[0] == b"TIME":
            return f"{self.command_time:.6f}".encode().split(b".")
        if command[0] in (b"EXPIRE", b"PEXPIRE") and not command[1].startswith(self._lock_prefix):
            return self._ask(b"EXISTS", command[1])
        reply = self._ask(*command)
        if command[0] == b"SET" and not command[1].startswith(self._lock_prefix):
            self._ask(b"PERSIST", command[1])
        if not isinstance(reply, hiredis.ReplyError):
            self._on_command(command)
        return reply

    def _ask(self, *command: object) -> Any:
        self._data.send_packed_command([pack(command)], check_health=False)
        try:
            return self._data.read_response()
        except redis.ResponseError as error:  # redis-py has taken off the commonest code.
            return hiredis.ReplyError(str(error) if str(error).startswith("WRONGTYPE") else f"ERR {error}")


class InProcessConnection(Connection):
    """For any number of threads."""

    def __init__(self, server: Server) -> None:
        super().__init__(server.address)
        self._server = server

    def _send_once(self, command: bytes, timeout: float | None) -> Any:
        if isinstance(reply := self._answer(command), Exception):
            raise reply
        return reply

    def try_each(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        return [self._answer(pack(command)) for command in commands]

    def _answer(self, command: bytes) -> Any:
        reader = hiredis.Reader()
        reader.feed(command)
        reply = self._server.run(reader.gets())
        return explain(reply, self.address) if isinstance(reply, hiredis.ReplyError) else reply


class InProcessPool(Pool):
    def __init__(self, server: Server) -> None:
        super().__init__(server.address)
        self.connection = InProcessConnection(server)

    def use(self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return action(self.connection, *args, **kwargs)
