"""Loads the scripts in lua/. A line `-- uses: a b` pulls in lua/lib/a.lua and b.lua, and $NAME is a key.

Every script is called in one way: ARGV[1] is a JSON header, which it calls `request`, and the rest are raw bytes.
"""

import copy
import re
from hashlib import sha1
from pathlib import Path
from string import Template
from typing import NamedTuple

from forkfetch.store.keys import Keys

_FOLDER = Path(__file__).with_name("lua")


def _with_libraries(path: Path, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        sources = []
        for name in match[1].split():
            if name not in included:
                included.add(name)
                sources.append(_with_libraries(_FOLDER / "lib" / f"{name}.lua", included))
        return "\n".join(sources)

    return re.sub(r"^-- uses: (.+)$", include, path.read_text(encoding="utf-8"), flags=re.MULTILINE)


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
        self._template = Template(_with_libraries(_FOLDER / f"{name}.lua", set()))
        self._constants: dict[str, str] = {}
        self._by_prefix: dict[str, Rendered] = {}

    def with_constants(self, **constants: str) -> "Script":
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
