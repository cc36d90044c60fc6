"""Loads the scripts in lua/. A line `-- uses: a b` pulls in lua/lib/a.lua and b.lua, and $NAME is a key.

Every script is called in one way: ARGV[1] is a JSON header, which it calls `request`, and the rest are raw bytes.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from pathlib import Path
from string import Template
from typing import NamedTuple

from forkfetch.protocol.keys import Keys
from forkfetch.protocol.payloads import encode

MOST_ARGUMENTS = 3990  # After the header. ElastiCache Serverless refuses a request that has 4,000 in all.

_FOLDER = Path(__file__).with_name("lua")
_LINE_IN_ERROR = re.compile(r"@?user_script:(\d+)")
# What servers put round an error. It holds the script's hash, and the line of the helper that passed the error on.
_WRAPPING = re.compile(r"^ERR Error running script \(call to \w+\): @user_script:\d+: (?=user_script)| script: \w{40},")
# Dragonfly refuses keys that are not declared, unless a script's first line says this.
_FLAGS = "--!df flags=allow-undeclared-keys"
_SPLIT = " ".join(re.sub(r"--.*", "", (_FOLDER / "preambles/split_arguments.lua").read_text(encoding="utf-8")).split())
_LINES_BEFORE = 2


def joined(header: bytes, payloads: Sequence[bytes]) -> tuple[bytes, tuple[bytes]]:
    """Any number of arguments as two, for a script that is rendered to split them again."""
    parts = header, *payloads
    return encode([len(part) for part in parts]), (b"".join(parts),)


def _lines(name: str, included: set[str]) -> Iterator[tuple[str, int, str]]:
    """Each with its file and its number there. A library is indented as the line that includes it."""
    blocks = [(0, included)]  # By indentation. What a block includes is seen in the blocks within it, and not outside.
    for number, line in enumerate((_FOLDER / name).read_text(encoding="utf-8").splitlines(), 1):
        indent = len(line) - len(line.lstrip())
        while line and indent < blocks[-1][0]:
            blocks.pop()
        if not line.startswith("-- uses: ", indent):
            yield name, number, line
            continue
        if indent > blocks[-1][0]:
            blocks.append((indent, set(blocks[-1][1])))
        in_scope = blocks[-1][1]
        for library in line.split()[2:]:
            if library not in in_scope:
                in_scope.add(library)
                for file, at, text in _lines(f"lib/{library}.lua", in_scope):
                    yield file, at, text and line[:indent] + text


def _literal(value: str | int) -> str:
    if isinstance(value, int):
        return str(value)
    return '"' + re.sub(r'["\\\0-\x1f]', lambda match: f"\\{ord(match[0]):03}", value) + '"'


class Rendered(NamedTuple):
    """The two commands that run a script, up to its header."""

    by_hash: tuple[bytes, ...]
    by_source: tuple[bytes, ...]


class Script:
    def __init__(self, name: str) -> None:
        # Read now, since an upgrade may replace the files under a running process.
        lines = list(_lines(f"{name}.lua", set()))
        self._template = Template("\n".join(line for _, _, line in lines))
        # For each stretch of one file: where it starts in the script, the file, and where it starts there.
        self._stretches = [
            (_LINES_BEFORE + at + 1, file, number)
            for at, (file, number, _) in enumerate(lines)
            if not at or lines[at - 1][:2] != (file, number - 1)
        ]
        self._constants: dict[str, str | int] = {}
        self._rendered: dict[tuple[str, bool], Rendered] = {}

    def with_constants(self, **constants: str | int) -> "Script":
        """Redis then has them in its copy of the script, and no call needs to carry them."""
        other = copy.copy(self)
        other._constants, other._rendered = constants, {}
        return other

    def rendered_for(self, keys: Keys, is_joined: bool = False) -> Rendered:
        if (rendered := self._rendered.get(form := (keys.prefix, is_joined))) is None:
            values = keys.for_lua() | self._constants
            body = self._template.substitute({name: _literal(value) for name, value in values.items()})
            source = "\n".join((_FLAGS, _SPLIT if is_joined else "", body)).encode()
            sha = sha1(source, usedforsecurity=False).hexdigest().encode()
            declared = b"1", keys.nothing.encode()  # A Cluster routes by it, and says ASK while its slot moves.
            rendered = Rendered((b"EVALSHA", sha, *declared), (b"EVAL", source, *declared))
            self._rendered[form] = rendered
        return rendered

    def locate(self, error: str) -> str:
        """The error, with the file and line that it came from in place of the line of the whole script."""
        error = _WRAPPING.sub("", error)
        if len(_LINE_IN_ERROR.findall(error)) > 1:
            error = re.sub(r" on @user_script:\d+\.$", "", error)
        return _LINE_IN_ERROR.sub(lambda match: self._origin(int(match[1])), error)

    def _origin(self, line: int) -> str:
        start, file, number = max((each for each in self._stretches if each[0] <= line), default=self._stretches[0])
        return f"{file}:{number + line - start}"


ScriptCall = tuple[Script, object, list[bytes]]  # With its request and its payloads.


def pipelined(keys: Keys, calls: Iterable[ScriptCall]) -> Iterator[tuple[bytes, ...]]:
    """Each script goes whole the first time. If Redis lacked one, the calls that were sent again would be overtaken."""
    loaded: set[Script] = set()
    for script, request, payloads in calls:
        rendered = script.rendered_for(keys)
        yield *(rendered.by_hash if script in loaded else rendered.by_source), encode(request), *payloads
        loaded.add(script)
