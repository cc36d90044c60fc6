"""Apps that share a database, each with keys of its own."""

import contextlib

import pytest
from click.testing import CliRunner

from forkfetch import App, ConfigError, Master
from forkfetch.admin import Admin
from forkfetch.admin.cli import main
from forkfetch.admin.web import dashboard
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.redis.every_feature import use_every_feature
from tests.redis.test_connecting import refusal
from tests.redis.test_rights import user
from tests.support.project import Project
from tests.support.visitor import Visitor


def ctl(url, *words, status=0, **options):
    result = CliRunner().invoke(main, ["--redis-url", url, *words], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


def findings(url, check, namespace=None):
    with Admin(url, namespace=namespace) as admin:
        return [(each.level, each.message) for each in admin.doctor() if each.check == check]


@pytest.mark.parametrize(
    ("namespace", "rule"),
    [("shop", "~{shop}:*"), pytest.param('é $A"[a]*\\%', '~{é?$A"\\[a\\]\\*\\\\%}:*', marks=pytest.mark.long)],
)
def test_a_user_that_has_only_the_namespace_can_use_every_feature(project, namespace, rule):
    project.url, project.namespace = user(project, "+@all", "~other:*"), namespace
    assert f"Add {rule} to its ACL" in refusal(project, project.url)
    project.url = user(project, "+@all", "-@dangerous", "-@admin", "+info", "+cluster|slots", rule)
    project.redis.acl_log_reset()
    use_every_feature(project)
    refused = {entry["object"] for entry in project.redis.acl_log()}
    assert refused <= {"client"}  # By which redis-py gives its name. On Redis 6.2 that is an administrative command.
    assert {key.partition(b"}:")[0] for key in project.redis.keys("*")} == {f"{{{namespace}".encode()}


def test_two_apps_and_one_with_none_keep_their_jobs_locks_and_limits_apart(tmp_path, server):
    source = "once = app.job(gated, name='once', unique=Unique(), limits=[Concurrency(1, name='only')])"
    with contextlib.ExitStack() as stack:
        projects = {}
        for namespace in ("shop", "blog", None):
            (folder := tmp_path / f"in-{namespace}").mkdir()
            project = projects[namespace] = stack.enter_context(Project(folder, server))
            jobs = project.define(source, options=f"namespace={namespace!r}")
            assert not jobs.once.enqueue("same").duplicate
            jobs.quick.enqueue(namespace)
            project.start(workers=2)
        for namespace, project in projects.items():
            project.wait_for("start"), project.wait_for("done")
            assert (project.values("start"), project.values("done")) == (["same"], [namespace])
        assert "(the namespace shop)" in projects["shop"].masters[0].log
        assert findings(server.url, "apps", "shop") == findings(server.url, "namespaces", "shop") == []


@pytest.mark.parametrize("preload", [(), pytest.param(("--no-preload",), marks=pytest.mark.long)])
def test_the_flag_comes_before_the_app_and_the_app_before_the_variable(project, preload):
    project.define("forward = app.job(lambda value: quick.enqueue(value), name='forward')", options="namespace='app'")
    for name in ("flag", "app", "variable"):
        App(redis_url=project.url, namespace=name).enqueue("forward", args=[name])
    project.burst("--namespace", " flag\r\n", *preload, env={"FORKFETCH_NAMESPACE": "variable"})
    project.burst(*preload, env={"FORKFETCH_NAMESPACE": "variable"})
    project.define("forward = app.job(lambda value: quick.enqueue(value), name='forward')")
    project.burst(*preload, env={"FORKFETCH_NAMESPACE": "\ufeffvariable "})
    assert project.values("done") == ["flag", "app", "variable"]


def test_the_tools_see_one_namespace(server, monkeypatch):
    for namespace in (None, "<shop>"):
        App(redis_url=server.url, namespace=namespace).enqueue("job", queue=f"of-{bool(namespace)}")
    for output in (
        ctl(server.url, "--namespace", "<shop>", "status"),
        ctl(server.url, "status", "--namespace", "<shop>"),
        ctl(server.url, "status", env={"FORKFETCH_NAMESPACE": "<shop>"}),
    ):
        assert "Namespace: <shop>" in output and "of-True" in output and "of-False" not in output
    assert "--namespace is empty" in ctl(server.url, "--namespace", " ", "status", status=2)
    page = Visitor(dashboard(server.url, namespace="<shop>")).get().text
    assert "&lt;shop&gt;" in page and "<shop>" not in page and "of-True" in page and "of-False" not in page


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        *((name, "has braces") for name in ("{shop}", "a}b")),
        *((name, "control character") for name in ("a\nb", "\x1b[2J", "\udcff")),
        ("x" * 101, "100 at most"),
        ("redis://:s3cret@host", "is a URL"),
    ],
)
def test_a_bad_namespace_gets_one_line(server, monkeypatch, given, advice):
    for make in (App, Admin, lambda **options: Master("jobs", **options), dashboard):
        with pytest.raises(ConfigError, match=advice) as error:
            make(namespace=given)
        assert str(error.value).isprintable() and "s3cret" not in str(error.value)
    [line] = ctl(server.url, "--namespace", given, "status", status=2).splitlines()
    assert advice in line
    monkeypatch.setenv("FORKFETCH_NAMESPACE", given)
    with pytest.raises(ConfigError, match=advice):
        App(redis_url=server.url).enqueue("any")
    assert server.client().keys() == []


def test_capture_needs_neither_the_namespace_nor_the_credentials():
    app = App(namespace="shop", credentials="no.such:module")
    double = app.job(lambda number: 2 * number, name="double", result_ttl=60)
    with capture(app):
        assert double.enqueue(4).result() == 8


def test_old_keys_are_noticed_and_drained_by_a_master_with_no_namespace(project):
    jobs = project.define()
    jobs.quick.enqueue("queued"), jobs.quick.using(delay=0.01).enqueue("scheduled")
    project.burst(env={"FORKFETCH_NAMESPACE": "shop"})
    [(level, message)] = findings(project.url, "namespaces", "shop")
    assert level == "warning" and "no namespace have 2 jobs and no master" in message
    project.burst()
    assert sorted(project.values("done")) == ["queued", "scheduled"]
    assert findings(project.url, "namespaces", "shop") == []


def test_doctor_notices_a_namespace_that_has_jobs_and_no_master(project):
    project.define()
    project.start("--namespace", "shop").wait_until_idle()
    App(redis_url=project.url, namespace="Shop").enqueue("jobs.quick")
    App(redis_url=project.url, namespace="later").enqueue("jobs.quick", delay=600)
    App(redis_url=project.url, namespace="shop").enqueue("jobs.quick", delay=600)
    timed = App(redis_url=project.url, namespace="timed")
    timed.schedule("nightly", timed.job(print, name="print").bind(), every=3600)
    unserved = [
        f"The namespace {name!r} has 1 {work} and no master"
        for name, work in (("Shop", "job"), ("later", "job"), ("timed", "schedule"))
    ]
    for own, hint in (("shop", []), (None, ["Other namespaces have masters: 'shop'"])):
        assert [text.partition(".")[0] for _, text in findings(project.url, "namespaces", own)] == unserved + hint
    assert findings(project.url, "queues", "Shop")[0][0] == "problem"
    assert findings(project.url, "masters", "later") == [
        ("warning", "No master is running in the namespace 'later'. 1 job will not run when due.")
    ]
    assert findings(user(project, "+@all", "~{shop}:*"), "namespaces", "shop") == []


def test_doctor_notices_masters_of_different_apps_on_one_queue(project):
    def start(source, *flags):
        project.define(source)
        return project.start(*flags).wait_until_idle()

    start("app.job(noop, name='shop.bill')")
    start("app.job(noop, name='blog.post', queue='blog')", "--queues", "blog")
    start("app.job(noop, name='shop.bill'), app.job(noop, name='shop.report', queue='reports')")
    assert findings(project.url, "apps") == []

    newer = start("app.job(noop, name='shop.bill'), app.job(noop, name='shop.new')")
    assert {(level, "lacks shop.new. Both serve default" in text) for level, text in findings(project.url, "apps")} == {
        ("warning", True)
    }
    assert newer.stop() == 0

    start("app.job(noop, name='blog.post')")
    project.redis.delete(*project.redis.smembers("processes"))  # As when their heartbeats lapse.
    level, message = wait_for(lambda: findings(project.url, "apps"), "them to list their jobs again")[0]
    assert level == "problem" and "lacks blog.post" in message and "lacks shop.bill" in message
