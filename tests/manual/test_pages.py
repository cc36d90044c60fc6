"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import forkfetch
from forkfetch.api.app import JobOptions
from tests.support.manual import FENCED, RECIPE_ENVIRONMENT, ROOT, python_in, section

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
PACKAGE = Path(forkfetch.__file__).parent


def each(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(page for page in PAGES if python_in(page.read_text()))
@pytest.mark.long
def test_the_code_runs(project, page):
    code = python_in(page.read_text())
    (project.folder / "jobs.py").write_text(code)
    command = ["-m", "pytest", "jobs.py"] if "\ndef test_" in code else ["-c", "import jobs"]
    (project.folder / "settings.py").touch()
    given = {"DATABASE_URL": "sqlite://", "FORKFETCH_WEB_PASSWORD": "x", "DJANGO_SETTINGS_MODULE": "settings"}
    done = project.run(sys.executable, *command, env=RECIPE_ENVIRONMENT | given)
    assert done.returncode == 0, done.stdout + done.stderr


@each(PAGES)
def test_the_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src="|href=")(?!\w+:)([^)"\s]+)', re.sub("`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def public_names():
    """Each module's `__all__`, read without importing it, since one needs Django 6."""
    for path in sorted(PACKAGE.rglob("*.py")):
        if found := re.search(r"^__all__ = (\[.*?\])", path.read_text(), re.MULTILINE | re.DOTALL):
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            module, names = ".".join(parts).removesuffix(".__init__"), ast.literal_eval(found[1])
            if module == "forkfetch" or not set(names) <= set(forkfetch.__all__):  # Else it only feeds that one.
                yield module, names


def keywords(function):
    return {name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY}


def members_and_keywords(value):
    if inspect.isfunction(value):
        return keywords(value)
    if not inspect.isclass(value):
        return set()
    members = {name for name in (*vars(value), *inspect.get_annotations(value)) if not name.startswith("_")}
    methods = [method for name in (*members, "__init__") if inspect.isfunction(method := vars(value).get(name))]
    return {name for name in members.union(*map(keywords, methods)) if not name.startswith("_")}


@pytest.mark.parametrize(("module", "names"), dict(public_names()).items(), ids=dict(public_names()))
def test_the_reference_has_every_public_name_member_and_keyword(module, names):
    wanted = set(names) | (set(JobOptions.__annotations__) if module == "forkfetch" else set())
    if module != "forkfetch.django.tasks":
        for name in names:
            wanted |= members_and_keywords(getattr(importlib.import_module(module), name))
    code_and_headings = " ".join(re.findall(r"`[^`]+`|### .+", section("api.md", module)))
    assert wanted - set(re.findall(r"\w+", code_and_headings)) == set()
