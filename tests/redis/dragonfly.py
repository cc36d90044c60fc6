"""A stand-in for Dragonfly: a real Redis, behind a proxy that runs scripts in the ways that Dragonfly's source shows.

Scripts run in Lua 5.4, where a number is an integer or a float. An error from a command starts with a dash, and a score
is a number. A script that returns a float gives a string, unless it has the flag legacy-float.
"""

import contextlib
import select
import socket
import socketserver
import sys
import threading

import hiredis
import msgspec
from lupa import lua54

from forkfetch.testing import interpreter
from harness.servers import RedisServer
from tests.support.manual import ROOT

FLAGS = {"1.35": {b"allow-undeclared-keys"}, "1.36": {b"allow-undeclared-keys", b"legacy-float"}}
BLOCKING = {b"BLMOVE", b"XREAD"}


class Dragonfly(RedisServer):
    def __init__(self, folder, redis, version="1.36"):
        super().__init__(folder)
        self.arguments = str(self.port), str(redis.port), version

    def command(self):
        start = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import {__name__} as module; module.serve()"
        return [sys.executable, "-c", start, *self.arguments]


def as_number(text):
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def as_resp(value):
    if isinstance(value, list):
        return b"*%d\r\n%s" % (len(value), b"".join(map(as_resp, value)))
    if isinstance(value, bytes):
        return b"$%d\r\n%s\r\n" % (len(value), value)
    if isinstance(value, Exception):
        return b"-%s\r\n" % " ".join(str(value).splitlines()).encode()
    return b"$-1\r\n" if value is None else b":%d\r\n" % value


class Scripts(interpreter.Interpreter):
    """`ask` is the caller's way to Redis."""

    def __init__(self, known_flags):
        super().__init__(self.run_command)
        self.known_flags, self.flags, self.ask = known_flags, {}, None
        set_up = b"""
            local encode, decode = ...
            unpack, cmsgpack = table.unpack, { pack = encode, unpack = decode }
        """
        self._lua.execute(set_up, lambda table: msgspec.msgpack.encode(dict(table)), self.unpack)

    def unpack(self, text):
        return self._lua.table_from(msgspec.msgpack.decode(text)) if text else None

    def run_command(self, words):
        reply = self.ask(words)[0]
        if isinstance(reply, hiredis.ReplyError):
            return hiredis.ReplyError(f"-{reply}")
        if b"WITHSCORES" in words or words[0].startswith(b"ZPOP"):
            reply[1::2] = map(as_number, reply[1::2])
        elif words[0] == b"ZMSCORE":
            return [each and as_number(each) for each in reply]
        elif words[0] in (b"ZSCORE", b"ZINCRBY") and reply:
            return as_number(reply)
        return reply

    def _to_lua(self, value):
        return as_number(value) if isinstance(value, float) else super()._to_lua(value)

    def _reply_of_script(self, value):
        if isinstance(value, float) and not self.is_legacy:
            return repr(as_number(value)).encode()
        return super()._reply_of_script(value)

    def evaluate(self, ask, command, script, count, *rest):
        if command == b"EVAL":
            first_line = script.partition(b"\n")[0]
            flags = set(first_line.partition(b"--!df flags=")[2].split(b",")) - {b""}
            if unknown := flags - self.known_flags:
                return hiredis.ReplyError(f"ERR Invalid flag: {unknown.pop().decode()}")
            self.flags[script := self.load(script)] = flags
        self.ask, self.is_legacy = ask, b"legacy-float" in self.flags.get(script, ())
        return self.run(script, rest[: int(count)], rest[int(count) :])


class Client(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.redis_port)) as self.redis:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.requests, self.is_in_multi = hiredis.Reader(), False
            if self.request.recv(1, socket.MSG_PEEK) != b"*":  # The harness's PING.
                self.request.sendall(b"+PONG\r\n")
                return
            with contextlib.suppress(ConnectionError):
                while True:
                    while words := self.requests.gets():
                        self.request.sendall(self.answer([words[0].upper(), *words[1:]]))
                    self.receive()

    def receive(self):
        if not (data := self.request.recv(1 << 16)):
            raise ConnectionResetError
        self.requests.feed(data)

    def answer(self, words):
        self.is_in_multi = words[0] == b"MULTI" or (self.is_in_multi and words[0] not in (b"EXEC", b"DISCARD"))
        if words[0] in BLOCKING:
            return self.ask(words, may_hang_up=True)[1]
        with self.server.lock:
            if words[0] in (b"EVAL", b"EVALSHA") and not self.is_in_multi:
                return as_resp(self.server.scripts.evaluate(self.ask, *words))
            return self.ask(words)[1]

    def ask(self, words, may_hang_up=False):
        """Gives Redis's reply, and its bytes."""
        self.redis.sendall(as_resp(words))
        reader, chunks = hiredis.Reader(), []
        while (reply := reader.gets()) is False:
            if may_hang_up and self.request in select.select([self.request, self.redis], [], [])[0]:
                self.receive()
                continue
            chunks.append(self.redis.recv(1 << 16))
            if not chunks[-1]:
                raise ConnectionResetError
            reader.feed(chunks[-1])
        return reply, b"".join(chunks)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address, request_queue_size = True, 100


def serve():
    port, redis_port, version = sys.argv[1:]
    interpreter.lua51 = lua54  # This process runs no capture().
    with Server(("127.0.0.1", int(port)), Client) as server:
        server.redis_port, server.lock, server.scripts = int(redis_port), threading.Lock(), Scripts(FLAGS[version])
        server.serve_forever()
