"""A Redis inside this process, with a clock that can jump, and the connection to it. No socket is opened."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import fakeredis
import hiredis
import redis

from forkfetch.redis import Connection
from forkfetch.redis._resp import pack
from forkfetch.redis.address import Address
from forkfetch.redis.errors import explain
from forkfetch.testing.interpreter import Interpreter

_LONG_LIFETIME = b"100000000000"  # Three years, if these are milliseconds.


class Server:
    """fakeredis holds the data. `on_command` sees each command that it has accepted.

    Only locks expire, and only as the clock jumps, so that a slow test ends as a quick one does.
    """

    def __init__(self, on_command: Callable[[list[bytes]], None]) -> None:
        self.address = Address("capture", None, {})
        self.lock = threading.RLock()
        self.jumped = 0.0  # In seconds, over all jumps.
        self.command_time = 0.0  # What TIME says. It stands still during a script.
        self._on_command = on_command
        self._interpreter = Interpreter(self._run_plain)
        self._data = fakeredis.FakeRedisConnection(server=fakeredis.FakeServer(), protocol=2)
        self._lock_prefix = self.address.keys.lock.encode()
        self._lock_ends: dict[bytes, float] = {}  # By key, the value of `jumped` at which the lock lapses.

    def clock(self) -> float:
        return time.time() + self.jumped

    def next_lock_end(self) -> float:
        return min(self._lock_ends.values(), default=math.inf)

    def jump_to(self, jumped: float) -> None:
        with self.lock:
            self.jumped = max(self.jumped, jumped)
            for key in [key for key, end in self._lock_ends.items() if end <= jumped]:
                self._run_plain([b"DEL", key])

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
        name = command[0]
        if name == b"TIME":
            return f"{self.command_time:.6f}".encode().split(b".")
        if name in (b"SET", b"DEL"):
            self._lock_ends.pop(command[1], None)
        if name in (b"EXPIRE", b"PEXPIRE") or (name == b"SET" and command[-2] == b"PX"):
            if command[1].startswith(self._lock_prefix):
                self._lock_ends[command[1]] = self.jumped + int(command[-1]) / 1000
            command[-1] = _LONG_LIFETIME
        self._data.send_packed_command([pack(tuple(command))], check_health=False)  # type: ignore[no-untyped-call]
        try:
            reply = self._data.read_response()
        except redis.ResponseError as error:  # redis-py has taken off the commonest code.
            return hiredis.ReplyError(str(error) if str(error).startswith("WRONGTYPE") else f"ERR {error}")
        self._on_command(command)
        return reply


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
