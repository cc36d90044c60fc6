"""Each script includes the libraries that it uses. Lua would say so only on the path that reaches the missing name."""

import re

import pytest

from forkfetch.protocol import scripts


def sources():
    return {str(path.relative_to(scripts._FOLDER)): path.read_text() for path in scripts._FOLDER.rglob("*.lua")}


def entries():
    return [file for file in sources() if not file.startswith("lib/")]


def code_of(line):
    return re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'|--.*""", "", line)


def declared(line):
    found = re.match(r"local (?:function (\w+)|([\w, ]+))", line)
    return set(re.findall(r"\w+", found[1] or found[2])) if found else set()


def own_names(source):
    declarations = re.findall(r"local function (\w+)|local ([\w, ]+)|for ([\w, ]+)", source)
    parameters = re.findall(r"function ?\w*\(([^)]*)\)", source)
    return set(re.findall(r"\w+", " ".join([*map(" ".join, declarations), *parameters])))


def missing(entry, wanted_in):
    blocks = [(0, set())]  # Each one's indentation, and the names that it sees.
    for file, _, line in scripts._lines(entry, set()):
        if not (code := code_of(line).strip()):
            continue
        indent = len(line) - len(line.lstrip())
        while indent < blocks[-1][0]:
            blocks.pop()
        if indent > blocks[-1][0]:
            blocks.append((indent, set(blocks[-1][1])))
        visible = blocks[-1][1]
        visible |= declared(code)
        used = set(re.findall(r"(?<![\w$])(?<![^.]\.)(\w+)\b(?! = )", code))
        yield from ((file, name) for name in (used & wanted_in[file]) - visible)


def all_missing():
    libraries = [source for file, source in sources().items() if file.startswith("lib/")]
    exported = {name for source in libraries for line in source.splitlines() for name in declared(line)}
    wanted_in = {file: exported - own_names(source) for file, source in sources().items()}
    return sorted({(entry, *each) for entry in entries() for each in missing(entry, wanted_in)})


LAZY = "local function lazy()\n  -- uses: a\n  near()\nend\n"


@pytest.mark.parametrize("start", ["-- uses: b\n", LAZY], ids=["in a library", "in the same file"])
def test_the_check_finds_a_name_that_only_a_function_included(start, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.lua").write_text("local function near() end")
    (tmp_path / "lib/b.lua").write_text(LAZY)
    (tmp_path / "main.lua").write_text(start + "lazy()\ntry(near)")
    monkeypatch.setattr(scripts, "_FOLDER", tmp_path)
    assert all_missing() == [("main.lua", "main.lua", "near")]


def test_every_script_includes_what_it_uses():
    assert all_missing() == []


def test_no_script_has_two_copies_of_what_its_libraries_share():
    for file in entries():
        source = scripts.Script(file.removesuffix(".lua"))._template.template
        assert max(source.count("local problems = "), source.count("local is_there, ")) <= 1, file
