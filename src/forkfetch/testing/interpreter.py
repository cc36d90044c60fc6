"""Lua 5.1, with the libraries of Redis that our scripts use.

fakeredis has an EVAL too. It compiles a script for every call, and its cjson and its errors are not those of Redis.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha1
from typing import Any

from hiredis import ReplyError
from lupa import lua51  # type: ignore[import-untyped]

# Runs one command for a script. A refusal is returned, and not raised.
RunCommand = Callable[[list[bytes]], Any]

_ANSWERED_WITH_A_STATUS = frozenset((b"SET", b"LSET", b"LTRIM", b"RENAME", b"TYPE"))
_ESCAPED = re.compile(rb'["\\/\0-\x1f\x7f]')
_SHORT_ESCAPES = dict(zip(b'"\\/\b\f\n\r\t', b'"\\/bfnrt', strict=True))

_SET_UP = b"""
local run_command, sha1hex, encode, decode, null = ...

-- Python returns its errors, since a script must get them as strings that name its own line.
local function raising(python_function)
  return function(argument)
    local value, problem = python_function(argument)
    if problem then
      error(problem, 2)
    end
    return value
  end
end

redis = { pcall = run_command, sha1hex = sha1hex }
function redis.call(...)
  local reply = run_command(...)
  if type(reply) == "table" and reply.err then
    error(reply.err, 0)
  end
  return reply
end
function redis.error_reply(text)
  return { err = text }
end
cjson = { encode = raising(encode), decode = raising(decode), null = null }

return function(script, keys, arguments)
  KEYS, ARGV = keys, arguments
  local succeeded, reply = pcall(script)
  if succeeded then
    return reply
  end
  return { err = "ERR " .. tostring(reply) }
end
"""


@cache
def _bytecode(source: bytes) -> Any:
    """Each capture has its own interpreter, and compiling would be most of the time that a short test takes."""
    lua = lua51.LuaRuntime(encoding=None)
    return lua.globals().string.dump(lua.compile(source, name=b"@user_script"))


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _SHORT_ESCAPES[byte] if byte in _SHORT_ESCAPES else b"\\u%04x" % byte


def _is_table(value: object) -> bool:
    return bool(lua51.lua_type(value) == "table")


def _items_if_array(table: Any) -> list[Any] | None:
    """An empty table is no array."""
    keys = list(table)
    if keys and all(type(key) is int and key > 0 for key in keys):
        return [table[position] for position in range(1, max(keys) + 1)]
    return None


def _returning_errors(function: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, bytes | None]]:
    def call(argument: Any) -> tuple[Any, bytes | None]:
        try:
            return function(argument), None
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            return None, str(error).encode()

    return call


class Interpreter:
    """For one thread at a time."""

    def __init__(self, run_command: RunCommand) -> None:
        self._run_command = run_command
        self._lua = lua51.LuaRuntime(encoding=None, unpack_returned_tuples=True)
        self._null = object()
        self._interruptions: list[BaseException] = []
        self._scripts: dict[bytes, Any] = {}
        codecs = map(_returning_errors, (self._encode_json, self._decode_json))
        self._call = self._lua.execute(_SET_UP, self._command, self._sha1hex, *codecs, self._null)

    def load(self, source: bytes) -> bytes:
        sha = self._sha1hex(source)
        if sha not in self._scripts:
            self._scripts[sha] = self._lua.compile(_bytecode(source))
        return sha

    def run(self, sha: bytes, keys: Sequence[bytes], arguments: Sequence[bytes]) -> Any:
        """Returns the script's reply, which may be a ReplyError."""
        if sha not in self._scripts:
            return ReplyError("NOSCRIPT No matching script.")
        reply = self._call(self._scripts[sha], self._lua.table_from(keys), self._lua.table_from(arguments))
        if self._interruptions:
            raise self._interruptions.pop()
        return self._reply_of_script(reply)

    @staticmethod
    def _sha1hex(text: bytes) -> bytes:
        return sha1(text, usedforsecurity=False).hexdigest().encode()

    def _command(self, *words: object) -> Any:
        if not all(type(word) in (bytes, int, float) for word in words):
            return self._lua.table_from({b"err": b"ERR Lua redis lib command arguments must be strings or integers"})
        command = [word if isinstance(word, bytes) else b"%.17g" % word for word in words]  # type: ignore[str-format]
        try:
            reply = self._run_command(command)
        except BaseException as error:  # Such as Ctrl-C, which a script's pcall would swallow.
            self._interruptions[:] = [error]
            raise
        if isinstance(reply, bytes) and command[0] in _ANSWERED_WITH_A_STATUS:
            return self._lua.table_from({b"ok": reply})
        return self._reply_for_script(reply)

    def _reply_for_script(self, reply: Any) -> Any:
        if isinstance(reply, list):
            return self._lua.table_from([self._reply_for_script(each) for each in reply])
        if isinstance(reply, ReplyError):
            return self._lua.table_from({b"err": str(reply).encode()})
        return False if reply is None else reply

    def _reply_of_script(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return None if value is False else int(value)
        if not _is_table(value):
            return value if isinstance(value, bytes) else None
        if isinstance(value[b"err"], bytes):
            return ReplyError(value[b"err"].decode(errors="replace"))
        if isinstance(value[b"ok"], bytes):
            return value[b"ok"]
        items: list[Any] = []
        while (item := value[len(items) + 1]) is not None:
            items.append(self._reply_of_script(item))
        return items

    def _encode_json(self, value: Any) -> bytes:
        """As cjson does: a number keeps 14 digits, and an empty table is an object."""
        if value is None or value is self._null:
            return b"null"
        if isinstance(value, bool):
            return b"true" if value else b"false"
        if isinstance(value, bytes):
            return b'"%s"' % _ESCAPED.sub(_escape, value)
        if isinstance(value, int | float) and math.isfinite(value):
            return b"%.14g" % value
        if not _is_table(value):
            raise ValueError(f"Cannot serialise {value}")
        if items := _items_if_array(value):
            return b"[%s]" % b",".join(map(self._encode_json, items))
        pairs = ((key if isinstance(key, bytes) else b"%.14g" % key, item) for key, item in value.items())
        return b"{%s}" % b",".join(self._encode_json(key) + b":" + self._encode_json(item) for key, item in pairs)

    def _decode_json(self, text: bytes) -> Any:
        """As cjson does: every number is a float, and bytes that are not UTF-8 pass."""
        return self._to_lua(json.loads(text.decode(errors="surrogateescape"), parse_int=float, strict=False))

    def _to_lua(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        if isinstance(value, list):
            return self._lua.table_from([self._to_lua(item) for item in value])
        if isinstance(value, dict):
            return self._lua.table_from({self._to_lua(key): self._to_lua(item) for key, item in value.items()})
        return self._null if value is None else value
