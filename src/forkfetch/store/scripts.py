"""Loads the scripts in lua/. A line `-- uses: a b` pulls in lua/lib/a.lua and b.lua, and $NAME is a key.

Every script is called in one way: ARGV[1] is a JSON header, which it calls `request`, and the rest are raw bytes.
"""

import copy
import re
from collections.abc import Iterator
from hashlib import sha1
from pathlib import Path
from string import Template
from typing import NamedTuple

from forkfetch.store.keys import Keys

_FOLDER = Path(__file__).with_name("lua")
_LINE_IN_ERROR = re.compile(r"@?user_script:(\d+)")
# What servers put round an error. It holds the script's hash, and the line of the helper that passed the error on.
_WRAPPING = re.compile(r"^ERR Error running script \(call to \w+\): @user_script:\d+: (?=user_script)| script: \w{40},")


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
            (at + 1, file, number)
            for at, (file, number, _) in enumerate(lines)
            if not at or lines[at - 1][:2] != (file, number - 1)
        ]
        self._constants: dict[str, str | int] = {}
        self._by_prefix: dict[str, Rendered] = {}

    def with_constants(self, **constants: str | int) -> "Script":
        """Redis then has them in its copy of the script, and no call needs to carry them."""
        other = copy.copy(self)
        other._constants, other._by_prefix = constants, {}
        return other

    def rendered_for(self, keys: Keys) -> Rendered:
        if (rendered := self._by_prefix.get(keys.prefix)) is None:
            values = keys.for_lua() | self._constants
            source = self._template.substitute({name: _literal(value) for name, value in values.items()}).encode()
            sha = sha1(source, usedforsecurity=False).hexdigest().encode()
            declared = b"1", keys.nothing.encode()  # A server or proxy that routes by key needs one to go by.
            rendered = Rendered((b"EVALSHA", sha, *declared), (b"EVAL", source, *declared))
            self._by_prefix[keys.prefix] = rendered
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
