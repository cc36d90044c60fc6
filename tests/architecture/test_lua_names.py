"""Each script includes the libraries that it uses. Lua would say so only on the path that reaches the missing name."""

import re
from pathlib import Path

from forkfetch.store import scripts

FOLDER = Path(scripts.__file__).with_name("lua")
SOURCES = {str(path.relative_to(FOLDER)): path.read_text() for path in FOLDER.rglob("*.lua")}


def code_of(line):
    return re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'|--.*""", "", line)


def exported(line):
    found = re.match(r"local (?:function (\w+)|([\w, ]+))", line)
    return set(re.findall(r"\w+", found[1] or found[2])) if found else set()


def own_names(source):
    declarations = re.findall(r"local function (\w+)|local ([\w, ]+)|for ([\w, ]+)", source)
    parameters = re.findall(r"function ?\w*\(([^)]*)\)", source)
    return set(re.findall(r"\w+", " ".join([*map(" ".join, declarations), *parameters])))


def missing(sources, file, wanted, visible):
    """`visible` has the names and the libraries that are in scope."""
    own = own_names(sources[file])
    for line in sources[file].splitlines():
        if line.lstrip().startswith("-- uses: "):
            inner = set(visible) if line[0] == " " else visible
            for library in (f"lib/{name}.lua" for name in line.split()[2:]):
                if library not in inner:
                    inner.add(library)
                    yield from missing(sources, library, wanted, inner)
            own |= inner
        visible |= exported(line)
        used = set(re.findall(r"(?<![\w$])(?<![^.]\.)(\w+)\b(?! = )", code_of(line)))
        yield from ((file, name) for name in used & wanted - visible - own)


def all_missing(sources):
    libraries = [source for file, source in sources.items() if file.startswith("lib/")]
    wanted = {name for source in libraries for line in source.splitlines() for name in exported(line)}
    entries = [file for file in sources if not file.startswith("lib/")]
    return sorted({(entry, *each) for entry in entries for each in missing(sources, entry, wanted, set())})


def test_the_check_finds_a_name_that_only_a_function_included():
    sources = {
        "lib/a.lua": "local function near() end",
        "lib/b.lua": "local function lazy()\n  -- uses: a\n  near()\nend",
        "main.lua": "-- uses: b\nlazy()\ntry(near)",
    }
    assert all_missing(sources) == [("main.lua", "main.lua", "near")]


def test_every_script_includes_what_it_uses():
    assert all_missing(SOURCES) == []


def test_no_script_has_two_copies_of_what_its_libraries_share():
    for file in (file for file in SOURCES if not file.startswith("lib/")):
        source = scripts.Script(file.removesuffix(".lua"))._template.template
        assert max(source.count("local problems = "), source.count("local is_there, ")) <= 1, file
