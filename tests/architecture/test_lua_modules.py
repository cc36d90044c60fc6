"""The Lua's modules have no cycles, and each name in use exists. Lua says so only on the path that gets there."""

import graphlib
import re

from forkfetch.protocol.scripts import MODULES, SOURCES, Script, required_by

OF_LUA = """
    and break do else elseif end false for function if in local nil not or repeat return then true until while
    ARGV KEYS assert cjson cmsgpack error ipairs math next pairs pcall redis select string table tonumber
    tostring type unpack
"""
OF_THE_PRELUDE = "opened require scripts"


def code_of(source):
    return re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'|--.*|\$\w+""", "", source)


def undeclared(source):
    code = code_of(source)
    declarations = re.findall(r"local function (\w+)|local ([\w, ]+)|for ([\w, ]+)", code)
    parameters = re.findall(r"function ?[\w.]*\(([^)]*)\)", code)
    declared = re.findall(r"\w+", " ".join([*map(" ".join, declarations), *parameters, OF_LUA, OF_THE_PRELUDE]))
    without_fields = re.sub(r"(?<!\.)\.\w+|(?<=[{,])\s*\w+ = ", " ", code)
    return set(re.findall(r"\b[A-Za-z_]\w*", without_fields)) - set(declared)


def members_used(source):
    named = re.findall(r"(?<![.\w])(\w+)\.(\w+)", code_of(source))
    opened = re.findall(r'require\("(\w+)"\)\.(\w+)', source)
    return {(module, name) for module, name in named if module in required_by(source)} | set(opened)


def members_of(module):
    definitions = re.findall(r"^function ([\w.]+)|^([\w., ]+) = ", code_of(SOURCES[MODULES[module]]), re.MULTILINE)
    return set(re.findall(rf"{module}\.(\w+)", " ".join(map(" ".join, definitions))))


def test_the_checks_find_a_name_and_a_member_that_are_missing():
    source = 'local base = require("base")\nlocal function f(a) return { b = a, c = near(base.far) } end'
    assert undeclared(source) == {"near"}
    assert members_used(source) == {("base", "far")} and "far" not in members_of("base")


def test_every_name_is_declared():
    assert {file: names for file, source in SOURCES.items() if (names := undeclared(source))} == {}


def test_every_member_of_a_module_that_is_used_exists():
    used = {each for source in SOURCES.values() for each in members_used(source)}
    assert [(module, name) for module, name in used if name not in members_of(module)] == []


def test_no_module_needs_itself():
    graphlib.TopologicalSorter({module: required_by(SOURCES[file]) for module, file in MODULES.items()}).prepare()


def sent_for(file, name):
    return "\n".join(part.text for part in Script(file.removesuffix(".lua"), name)._parts())


def test_each_script_is_sent_with_every_function_that_it_names():
    functions = {(module, name) for module in MODULES for name in members_of(module)}
    scripts = [(file, name) for file in SOURCES for name in re.findall(r"function scripts\.(\w+)", SOURCES[file])]
    assert len(scripts) > 50
    for file, name in scripts:
        source = sent_for(file, name)
        definitions = " ".join(map(" ".join, re.findall(r"^function ([\w.]+)|^([\w., ]+) = ", source, re.MULTILINE)))
        defined = set(re.findall(r"(\w+)\.(\w+)", definitions))
        assert undeclared(source) <= set(MODULES), name
        assert members_used(source) & functions <= defined, name


def test_a_script_is_sent_without_the_functions_that_it_cannot_reach():
    source = sent_for("scripts/housekeeping", "renew_version")
    assert "function limits.renew_version" in source
    assert "function limits.park" not in source and "function oldest" not in source
    assert set(required_by(source)) == {"base", "limits"}
