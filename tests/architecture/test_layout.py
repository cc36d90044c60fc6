"""Who imports whom, and the compiled plumbing against plain Python and hiredis."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import hiredis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forkfetch
from forkfetch.redis._resp import pack
from forkfetch.system._table import Cursor
from forkfetch.system.shared_state import WorkerSlot

PACKAGE = Path(forkfetch.__file__).parent


@pytest.mark.parametrize("module", ["forkfetch", "forkfetch.admin", "forkfetch.django.apps"])
def test_a_producer_imports_none_of_the_server(module):
    code = f"from forkfetch import *\nimport sys, {module}\nprint(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    server = tuple(f"forkfetch.{name}" for name in ("_fast", "master", "worker", "housekeeper", "monitor"))
    assert module in imported
    assert [name for name in imported if name.startswith(server)] == []


def import_graph(package):
    """For each Python module, what it imports anywhere: also inside a function, or only for type checkers."""

    def name(path):
        return ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")

    def imported_by(node):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            return [full if (full := f"{node.module}.{each.name}") in sources else node.module for each in node.names]
        return [each.name for each in node.names] if isinstance(node, ast.Import) else []

    sources = {name(path): ast.parse(path.read_text()) for path in package.rglob("*.py")}
    return {module: {each for node in ast.walk(tree) for each in imported_by(node)} for module, tree in sources.items()}


def test_no_imports_go_in_a_circle():
    graph = import_graph(PACKAGE)
    assert "forkfetch.api.app" in graph["forkfetch"]
    assert "forkfetch.master.process" in graph["forkfetch.api.master"]  # Inside a function.
    assert "forkfetch._fast" in graph["forkfetch.api.running"]  # Only for type checkers.
    graphlib.TopologicalSorter(graph).prepare()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary(max_size=3) | st.binary(min_size=15, max_size=17), max_size=300))
def test_the_job_table_takes_a_fetch_only_up_to_its_first_twin(jobs):
    table = WorkerSlot(0).table
    distinct = next((count for count, job in enumerate(jobs) if job in jobs[:count]), len(jobs))
    assert Cursor(table).fill(jobs, 1, 0) == distinct
    assert table.count == (len(jobs) if distinct == len(jobs) else 0)


SIZES = st.sampled_from([0, 9, 10, 99, 100, 999, 1000, 100_000])
PARTS = st.binary() | st.text() | st.integers() | st.floats(allow_nan=False) | SIZES.map(bytes)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(PARTS, max_size=120), st.lists(st.binary() | SIZES.map(bytes)))
def test_commands_are_packed_as_hiredis_packs_them(parts, payloads):
    assert pack((b"ECHO", *parts), tuple(payloads)) == hiredis.pack_command((b"ECHO", *parts, *payloads))
