"""Loads the scripts in lua/. A line `-- uses: a b` pulls in lua/lib/a.lua and b.lua."""

import re
from hashlib import sha1
from pathlib import Path
from string import Template

from forkfetch.store import keys

_FOLDER = Path(__file__).with_name("lua")
_KEY_LITERALS = {name: f'"{value}"' for name, value in vars(keys).items() if name.isupper()}


def _with_libraries(path: Path, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        sources = []
        for name in match[1].split():
            if name not in included:
                included.add(name)
                sources.append(_with_libraries(_FOLDER / "lib" / f"{name}.lua", included))
        return "\n".join(sources)

    return re.sub(r"^-- uses: (.+)$", include, path.read_text(encoding="utf-8"), flags=re.MULTILINE)


class Script:
    def __init__(self, name: str) -> None:
        self.source = Template(_with_libraries(_FOLDER / f"{name}.lua", set())).substitute(_KEY_LITERALS).encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
