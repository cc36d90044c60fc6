"""manage.py forkfetch, its settings, and the example project."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from harness.fleet import COMMAND
from harness.waiting import wait_for
from tests.django.conftest import SITE

EXAMPLE = Path(__file__).parents[2] / "examples" / "django_project"


def test_a_flag_beats_the_setting_which_beats_the_environment(site, shop):
    shop.send.enqueue(1)
    environment = {"FORKFETCH_WORKERS": "5", "FORKFETCH_BURST": "1", "FORKFETCH_REDIS_URL": "not a URL"}
    settings = {" workers ": 2, "QUEUES": ["unserved"]}
    master = site.manage("forkfetch", "--queues", "mail", env=environment, forkfetch=settings)
    assert master.wait(60) == 0
    assert "Workers: 2" in master.log
    assert site.queued("mail") == []


def test_the_setting_has_the_namespace_and_the_credentials(site):
    site.redis.execute_command("ACL", "SETUSER", "django", "on", ">token", "~{site}:*", "+@all")
    (site.folder / "tokens.py").write_text("def fetch(): return 'django', 'token'")
    options = {
        "forkfetch": {"NAMESPACE": "site", "CREDENTIALS": "tokens.fetch"},
        "env": {"PYTHONPATH": os.pathsep.join([str(site.folder), os.environ.get("PYTHONPATH", "")])},
    }
    assert site.manage("shell", "-c", "from shop.jobs import send; send.enqueue(1)", **options).wait(60) == 0
    assert site.redis.llen("{site}:queue:mail") == 1
    master = site.manage("forkfetch", **options).wait_until_idle()
    wait_for(lambda: not site.redis.exists("{site}:queue:mail"))
    assert "django" in {client["user"] for client in site.redis.client_list()}
    assert master.stop() == 0
    assert all(key.startswith(b"{site}:") for key in site.redis.keys("*"))


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        ([], {"NAMESPACE": "{a}"}, "The namespace '{a}' has braces"),
        ([], {"REDIS_ULR": "redis://:secret@host"}, "The FORKFETCH setting has no key REDIS_ULR. Use REDIS_URL."),
        ([], {"MAX_DEAD": 0}, "In the FORKFETCH setting, max_dead must be 1 or more"),
        ([], {"INCLUDE": ["shop.missing"]}, "There is no module 'shop.missing'"),
        (["--workers", "0"], {}, "--workers must be a whole number"),
        (["--no-preload"], {}, "forkfetch --no-preload forkfetch.django"),
    ],
)
def test_bad_input_names_its_cause(site, flags, settings, message):
    master = site.manage("forkfetch", *flags, forkfetch=settings)
    assert master.wait(60) != 0
    assert message in master.log
    assert "secret" not in master.log


def test_the_forkfetch_command_sets_django_up_by_itself(site, shop):
    handle = shop.read_own_value.enqueue("alone:1", 1)
    env = {"PYTHONPATH": os.pathsep.join([str(SITE), os.environ.get("PYTHONPATH", "")])}
    master = site.spawn(COMMAND, "--burst", "--workers", 1, "--no-preload", "forkfetch.django", env=env)
    assert master.wait(60) == 0
    assert handle.result(0)["value"] == "alone:1"


def test_the_example_sends_a_receipt_for_each_order_and_mistakes_in_it_are_explained(example):
    project = example

    def manage(*arguments, status=0):
        done = project.run(sys.executable, "manage.py", *arguments)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    manage("migrate")
    assert "Ran 2 tests" in manage("test")
    assert project.redis.keys() == []
    order = (
        "from django.test import Client; Client(SERVER_NAME='localhost').post('/orders', {'email': 'a@example.com'})"
    )
    manage("shell", "-c", order)
    assert "To: a@example.com" in manage("forkfetch", "--burst")

    for module in ("shop.jobs", "forkfetch.django"):
        assert "python manage.py forkfetch" in project.run(COMMAND, module).stderr.splitlines()[-1]
    with (project.folder / "shop" / "jobs.py").open("a") as jobs:
        jobs.write("import forkfetch\nmine = forkfetch.App()\n")
    assert "shop.jobs has an App of its own" in manage("forkfetch", "--burst", status=2)


@pytest.fixture
def example(project, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sqlite3"))
    return project


def test_reload_waits_out_a_syntax_error_and_jobs_in_tasks_py_are_warned_of(example):
    jobs = example.folder / "shop" / "jobs.py"
    working, declaration = jobs.read_text(), "\n@app.job(name='new')\ndef new():\n    print('the new job ran')\n"
    jobs.with_name("tasks.py").write_text("from forkfetch.django import app" + declaration)
    reloader = example.spawn(sys.executable, "manage.py", "forkfetch", "--workers", 1, "--reload").wait_until_idle()
    assert "shop.tasks declares jobs, and nothing imports it" in reloader.log and '"INCLUDE"' in reloader.log
    jobs.write_text(working + "def broken(:")
    reloader.wait_for_log("It starts again at the next save")
    assert "SyntaxError" in reloader.log
    example.push("new")
    jobs.write_text(working + "from shop import tasks")
    reloader.wait_for_log("the new job ran")
    assert reloader.stop() == 0
    assert reloader.log.count("nothing imports it") == 1
