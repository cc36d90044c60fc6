"""A URL or a namespace that is set but empty is refused, since passing it over would put jobs somewhere else."""

import asyncio
import sys

import pytest

from forkfetch import App, ConfigError
from forkfetch.admin import Admin
from forkfetch.redis.address import parse
from forkfetch.testing import capture
from harness.fleet import COMMAND

VARIABLES = ["REDIS_URL", "FORKFETCH_REDIS_URL", "FORKFETCH_NAMESPACE"]
CTL = COMMAND.with_name("forkfetchctl")


def nothing():
    pass


def assert_refused(project, done, words):
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and words in line and "is empty" in line
    assert not (project.folder / ".forkfetch").exists() and project.redis.dbsize() == 0


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("blank", ["", " \r\n", "\ufeff"], ids=ascii)
def test_producers_and_admin_refuse_an_empty_variable(server, monkeypatch, tmp_path, name, blank):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDIS_URL", server.url)
    monkeypatch.setenv(name, blank)
    job = App().job(nothing)
    for use in (job.enqueue, lambda: asyncio.run(job.aenqueue()), Admin):
        with pytest.raises(ConfigError, match=f"^The variable {name} is empty.*unset it"):
            use()
    assert server.client().dbsize() == 0


@pytest.mark.parametrize("keyword", ["redis_url", "namespace"])
def test_producers_and_admin_refuse_an_empty_keyword(server, monkeypatch, keyword):
    monkeypatch.setenv("REDIS_URL", server.url)
    for use in (App(**{keyword: " "}).job(nothing).enqueue, lambda: Admin(**{keyword: ""})):
        with pytest.raises(ConfigError, match=f"{keyword}=.* is empty"):
            use()
    assert server.client().dbsize() == 0


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.long
def test_a_master_and_the_tool_refuse_an_empty_variable(project, name):
    project.define()
    for command in ((COMMAND, "--burst", "jobs"), (CTL, "status")):
        assert_refused(project, project.run(*command, env={name: ""}), f"The variable {name}")


@pytest.mark.parametrize("flag", ["--redis-url", "--namespace"])
def test_a_master_refuses_an_empty_flag(project, flag):
    project.define()
    assert_refused(project, project.run(COMMAND, "--burst", flag, "", "jobs"), flag)


def test_a_master_that_does_not_preload_refuses_the_apps_empty_url(project):
    project.define(options="redis_url=''")
    assert_refused(project, project.run(COMMAND, "--burst", "--no-preload", "jobs"), "redis_url=")


@pytest.mark.long
def test_django_starts_with_an_empty_url_but_neither_enqueues_nor_serves(project):
    settings = "INSTALLED_APPS = ['forkfetch.django']\nFORKFETCH = {'REDIS_URL': ''}"
    (project.folder / "settings.py").write_text(settings)

    def manage(*words):
        return project.run(sys.executable, "-m", "django", *words, "--settings", "settings")

    assert manage("check").returncode == 0  # As when an image is built, with no secrets at hand.
    for words in (("forkfetch", "--burst"), ("shell", "-c", "from forkfetch.django import app; app.enqueue('any')")):
        done = manage(*words)
        assert done.returncode and "FORKFETCH['REDIS_URL'] is empty" in done.stderr
    assert not (project.folder / ".forkfetch").exists() and project.redis.dbsize() == 0


def test_an_empty_variable_that_would_not_be_used_is_no_obstacle(server, monkeypatch):
    for name in (*VARIABLES, "FORKFETCH_CREDENTIALS"):
        monkeypatch.setenv(name, "")
    App(redis_url=server.url, namespace="shop", credentials=lambda: ("default", "any")).enqueue("any")
    assert server.client().llen("{shop}:queue:default") == 1


def test_empty_credentials_are_refused(server, monkeypatch):
    monkeypatch.setenv("FORKFETCH_CREDENTIALS", " ")
    for given, source in ((None, "FORKFETCH_CREDENTIALS"), ("", "credentials=.*")):
        with pytest.raises(ConfigError, match=f"{source} is empty"):
            App(redis_url=server.url, credentials=given).enqueue("any")
    assert server.client().dbsize() == 0


def test_a_url_with_two_different_databases_is_refused():
    for url in ("redis://a/1?db=2", "redis://a/0?db=2", "unix:///a?db=1&db=2", "redis+sentinel://a/main/1?db=0"):
        with pytest.raises(ConfigError, match="two different database numbers"):
            parse(url)
    assert [parse(url).options["db"] for url in ("redis://a/2?db=2", "redis://a/?db=2", "unix:///1?db=2")] == [2] * 3


def test_capture_needs_no_url(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "")
    app = App()
    job = app.job(nothing)
    with capture(app):
        assert job.enqueue().jid
