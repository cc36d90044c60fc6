"""Puts a script together from lua/: the prelude, the script itself, and the functions that it can reach.

Every script is called in one way: ARGV[1] is JSON, which it gets as `request`, and the rest are raw bytes.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from pathlib import Path
from string import Template
from typing import NamedTuple

from forkfetch.protocol import room
from forkfetch.protocol.keys import Keys
from forkfetch.protocol.payloads import encode

MOST_ARGUMENTS = 3990  # After the request. ElastiCache Serverless refuses a command that has 4,000 in all.

_FOLDER = Path(__file__).with_name("lua")
# Read now, since an upgrade may replace the files under a running process.
SOURCES = {str(path.relative_to(_FOLDER)): path.read_text(encoding="utf-8") for path in _FOLDER.rglob("*.lua")}
MODULES = {Path(file).stem: file for file in SOURCES if file.startswith(("core/", "features/"))}

_REQUIRE = re.compile(r'require\("(\w+)"\)')
_SCRIPT = re.compile(r"^function scripts\.(\w+)\(.*?^end$", re.DOTALL | re.MULTILINE)
# A module's function is named with its dot, both here and among the words.
_FUNCTION = re.compile(rf"^(?:local function |function (?:{'|'.join(MODULES)}))(\.?\w+)\((?s:.*?)^end$", re.MULTILINE)
_WORD = re.compile(r"^ *--.*|\.\.|(\.?\w+)", re.MULTILINE)  # Neither a line of comment nor a concatenation has one.
_INDENT_OR_COMMENT = re.compile(r"^ *(?:--.*)?", re.MULTILINE)
_LINE_IN_ERROR = re.compile(r"@?user_script:(\d+)")
# What servers put round an error. It holds the script's hash, and the line of the helper that passed the error on.
_WRAPPING = re.compile(r"^ERR Error running script \(call to \w+\): @user_script:\d+: (?=user_script)| script: \w{40},")
# Unless a script's first line says this, Dragonfly refuses keys that are not declared, and returns 4 / 2 as a string.
_FLAGS = "--!df flags=allow-undeclared-keys,legacy-float"
_CALL = 'return script(ARGV[1] == "{}" and {} or cjson.decode(ARGV[1]))'


def joined(request: bytes, payloads: Sequence[bytes]) -> tuple[bytes, tuple[bytes]]:
    """Any number of arguments as two, for a script that is rendered to split them again."""
    parts = request, *payloads
    return encode([len(part) for part in parts]), (b"".join(parts),)


def required_by(source: str) -> list[str]:
    return _REQUIRE.findall(source)


def _reachable_from(source: str) -> tuple[list[str], set[str]]:
    """The modules that it can open, and every word of the code that it can run."""
    modules: list[str] = []
    words: set[str] = set()
    unread, unreached = [_FUNCTION.sub("", source)], list(_FUNCTION.finditer(source))
    while unread:
        code, unread = "\n".join(unread), []
        words.update(_WORD.findall(code))
        for module in required_by(code):
            if module not in modules:
                modules.append(module)
                unread.append(_FUNCTION.sub("", SOURCES[MODULES[module]]))
                unreached += _FUNCTION.finditer(SOURCES[MODULES[module]])
        unread += [function[0] for function in unreached if function[1] in words]
        unreached = [function for function in unreached if function[1] not in words]
    return modules, words


def _blanked(function: re.Match[str]) -> str:
    return "\n" * function[0].count("\n")  # Errors then keep their line numbers.


def _with_only(names: set[str], source: str) -> str:
    """Redis's garbage collector walks every loaded script, so a function that is never called slows all the others."""
    return _FUNCTION.sub(lambda function: function[0] if function[1] in names else _blanked(function), source)


def _literal(value: str | int) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return '"' + re.sub(r'["\\\0-\x1f]', lambda match: f"\\{ord(match[0]):03}", value) + '"'


class _Part(NamedTuple):
    """Whole lines, which start at `line` of `file`."""

    file: str
    line: int
    text: str


class Rendered(NamedTuple):
    """The two commands that run a script, up to its request."""

    by_hash: tuple[bytes, ...]
    by_source: tuple[bytes, ...]


class Script:
    def __init__(self, file: str, name: str) -> None:
        self._file, self._name = f"{file}.lua", name
        self._constants: dict[str, str | int] = {}
        self._rendered: dict[tuple[str, bool, int], Rendered] = {}
        self._may_use_allowance = "use_allowance" in SOURCES[self._file]

    def with_constants(self, **constants: str | int) -> "Script":
        """Redis then has them in its copy of the script, and no call needs to carry them."""
        other = copy.copy(self)
        other._constants, other._rendered = constants, {}
        return other

    def _without_other_scripts(self, script: re.Match[str]) -> str:
        if script[1] == self._name:
            return script[0].replace(f"function scripts.{self._name}", "local function script", 1)
        return _blanked(script)

    def _parts(self) -> Iterator[_Part]:
        own = _SCRIPT.sub(self._without_other_scripts, SOURCES[self._file])
        before, _, after = SOURCES["prelude.lua"].partition("-- MODULES")
        yield _Part("prelude.lua", 1, before)
        modules, words = _reachable_from(own + _CALL)
        for module in modules:
            file = MODULES[module]
            yield _Part(file, 0, f"{module} = function()\n{_with_only(words, SOURCES[file])}end,")
        yield _Part("prelude.lua", before.count("\n") + 1, after)
        yield _Part(self._file, 1, _with_only(words, own) + _CALL)

    def rendered_for(self, keys: Keys, is_joined: bool = False) -> Rendered:
        allowances = room.allowances() if self._may_use_allowance else 0
        if (rendered := self._rendered.get(form := (keys.prefix, is_joined, allowances))) is None:
            values = keys.for_lua() | self._constants | {"IS_JOINED": is_joined, "ALLOWANCES": allowances}
            template = Template(_INDENT_OR_COMMENT.sub("", "\n".join(part.text for part in self._parts())))
            body = template.substitute({name: _literal(value) for name, value in values.items()})
            source = f"{_FLAGS}\n{body}".encode()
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
        offset = line - 2  # The first line has the flags.
        for part in self._parts():
            if offset <= part.text.count("\n"):
                break
            offset -= part.text.count("\n") + 1
        return f"{part.file}:{part.line + offset}"


ScriptCall = tuple[Script, object, list[bytes]]  # With its request and its payloads.


def pipelined(keys: Keys, calls: Iterable[ScriptCall]) -> Iterator[tuple[bytes, ...]]:
    """Each script goes whole the first time. If Redis lacked one, the calls that were sent again would be overtaken."""
    loaded: set[Script] = set()
    for script, request, payloads in calls:
        rendered = script.rendered_for(keys)
        yield *(rendered.by_hash if script in loaded else rendered.by_source), encode(request), *payloads
        loaded.add(script)
