"""Logins that expire, and connections that the server ends."""

import asyncio
import itertools
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from forkfetch import App, ConfigError, EnqueueError, ForkfetchError
from forkfetch.admin import Admin
from forkfetch.redis import address, connection
from forkfetch.redis.errors import Unavailable, explain
from harness.fleet import COMMAND
from harness.proxy import Proxy
from harness.sentinels import SentinelGroup
from harness.waiting import wait_for
from tests.redis.test_connecting import PASSWORD, shows_password

TOKENS = """
from pathlib import Path

def fetch():
    return "me", Path(__file__).with_name("token").read_text()
"""


class Tokens:
    """Only the newest is valid, and the default user is off."""

    def __init__(self, project):
        self.project, self.numbers, self.file = project, itertools.count(), project.folder / "token"
        (project.folder / "tokens.py").write_text(TOKENS)
        self.redis = project.server.client(single_connection_client=True)
        self.redis.execute_command("ACL", "SETUSER", "me", "on", "~*", "+@all")
        self.rotate()
        self.redis.config_set("requirepass", "another")

    def rotate(self):
        token = f"{PASSWORD}{next(self.numbers)}"
        self.redis.execute_command("ACL", "SETUSER", "me", f">{token}")
        self.file.with_suffix(".new").write_text(token + "\n")
        self.file.with_suffix(".new").replace(self.file)
        self.redis.execute_command("ACL", "SETUSER", "me", "resetpass", f">{token}")

    def end_connections(self):
        return self.redis.client_kill_filter(user="me")

    def connections(self):
        return {client["id"] for client in self.redis.client_list() if client["user"] == "me"}

    def fetch(self):
        return "me", self.file.read_text()


@pytest.fixture
def tokens(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.delitem(sys.modules, "tokens", raising=False)
    return Tokens(project)


SOURCE = """
    @app.job(result_ttl=60, retries=0)
    def parent(number):
        first = child.enqueue(number)
        gated(number, str(number))
        current_job().checkpoint(number)
        return [first.result(timeout=20), child.enqueue(-number).result(timeout=20)]

    @app.job(result_ttl=60)
    def child(number):
        return number
"""


@pytest.mark.parametrize(
    "flags", [(), *(pytest.param(each, marks=pytest.mark.long) for each in [("--threads", 2), ("--no-preload",)])]
)
def test_no_job_notices_that_its_token_expired_and_its_connections_were_ended(project, tokens, flags):
    jobs = project.define(SOURCE, options="credentials=__import__('tokens').fetch")
    master = project.start(*flags, workers=2)
    for number in (1, 2, 3):
        handle = jobs.parent.enqueue(number)
        project.wait_for("start", number)
        tokens.rotate()
        assert tokens.end_connections() >= 5
        project.open_gate(str(number))
        assert handle.result(timeout=30) == [number, -number]
    status = project.run(COMMAND.with_name("forkfetchctl"), "status", "--credentials", "tokens:fetch")
    assert status.returncode == 0, status.stderr
    assert master.stop() == 0
    assert project.values("start") == [1, 2, 3]
    assert "WARNING" not in master.log and not shows_password(master.log + status.stdout)


def test_a_connection_is_replaced_before_it_is_old_and_kept_if_that_fails(project, tokens, monkeypatch):
    monkeypatch.setattr(connection, "_RENEW_WITHIN", 0.1)
    app, sent = App(redis_url=project.url, credentials=tokens.fetch), []

    def enqueue():
        sent.append(app.enqueue("any"))
        return tokens.connections()

    first = enqueue()
    tokens.rotate()
    second = wait_for(lambda: (now := enqueue()).isdisjoint(first) and now, "another connection")
    tokens.file.unlink()
    until = time.monotonic() + 0.3
    while time.monotonic() < until:
        last = enqueue()
    assert len(last) == len(second) == 1
    assert tokens.redis.llen("queue:default") == len(sent)


def test_a_function_that_fails_later_is_waited_out(project, tokens):
    project.define(options="credentials='tokens:fetch'")
    master = project.start().wait_until_idle()
    tokens.file.unlink()
    tokens.end_connections()
    master.wait_for_log("The credentials function raised FileNotFoundError at")
    tokens.rotate()
    App(redis_url=project.url, credentials=tokens.fetch).enqueue("jobs.quick")
    project.wait_for("done")
    assert master.stop() == 0
    assert "Traceback" not in master.log


def test_a_token_that_is_refused_for_a_while_fails_no_job_and_no_wait(project, tokens):
    source = """
        @app.job(result_ttl=60, retries=0)
        def saving():
            gated()
            current_job().checkpoint(1)
            return 7
    """
    jobs = project.define(source, options="credentials='tokens:fetch'")
    project.start(ttl=20)
    handle, batch = jobs.saving.enqueue(), jobs.app.batch([jobs.noop.bind()])
    project.wait_for("start")
    tokens.file.write_text("stale")
    tokens.end_connections()
    with pytest.raises(ForkfetchError, match="did not accept"):
        handle.result(0)
    with ThreadPoolExecutor() as pool:
        waits = pool.map(lambda wait: wait(30), [handle.result, lambda _: asyncio.run(handle.aresult(30)), batch.wait])
        project.open_gate()
        project.wait_for("done")
        tokens.redis.acl_log_reset()
        wait_for(lambda: sum(entry["count"] for entry in tokens.redis.acl_log()) > 15, "all to have been refused")
        tokens.rotate()
        assert list(waits) == [7, 7, batch.status()]
    assert project.values("start") == [None]


def test_a_read_whose_connection_is_ended_is_sent_again(project, server):
    with Proxy(server.port) as proxy:
        project.url = proxy.url
        jobs = project.define("tracked = app.job(noop, name='tracked', result_ttl=60)")
        handle, batch = jobs.tracked.enqueue(), jobs.app.batch([jobs.noop.bind()])
        for read, expected in ((handle.status, "queued"), (lambda: batch.status().state, "running")):
            lost = proxy.set_trap("lost reply", b"HMGET")
            assert read() == expected and lost.sprung.is_set()


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (f"raise KeyError({PASSWORD!r})", r"credentials function raised KeyError at .*tokens.py:2\. Call it"),
        (f"return {PASSWORD!r}", r"gave one str, and not \(user, password\)"),
        (f"raise SystemExit({PASSWORD!r})", "raised SystemExit"),
        ("return 'me', None", r"gave \(str, NoneType\), and not"),
        ("return 'me', ' '", "gave an empty password"),
        (f"return 'me', {PASSWORD!r}", "did not accept the user name and password that the credentials function gave"),
    ],
)
@pytest.mark.long
def test_a_function_that_does_not_work_gets_one_line_with_no_secret(project, tokens, body, advice):
    (project.folder / "tokens.py").write_text(f"def fetch():\n    {body}\n")
    project.define()
    done = project.run(COMMAND, "jobs", env={"FORKFETCH_CREDENTIALS": "tokens.fetch"})
    [line] = [line for line in done.stderr.splitlines() if " INFO " not in line]
    with pytest.raises(EnqueueError, match=f"^Nothing was enqueued.*{advice}") as error:
        App(redis_url=project.url, credentials="tokens:fetch").enqueue("any")
    assert done.returncode == 2 and line.removeprefix("forkfetch: ") in str(error.value)
    assert not shows_password(done.stderr + "".join(traceback.format_exception(error.value)))


async def asynchronous():
    return "me", "token"


@pytest.mark.parametrize("given", [("me", PASSWORD), asynchronous, PASSWORD, "os:sep", "os:name_of_nothing"])
def test_what_is_no_function_is_refused_and_not_shown(server, given):
    for use in (
        lambda: App(redis_url=server.url, credentials=given).enqueue("any"),
        lambda: Admin(server.url, credentials=given),
    ):
        with pytest.raises(ConfigError, match=r"^credentials must be a function") as error:
            use()
        assert not shows_password(str(error.value))


@pytest.mark.parametrize("given", ["lambda: ('me', 'token')", "'jobs:fetch'"])
def test_no_preload_refuses_a_function_that_needs_the_app(project, given):
    project.define("def fetch(): return 'me', 'token'", options=f"credentials={given}")
    done = project.run(COMMAND, "--no-preload", "jobs")
    assert done.returncode == 2 and "a module that does not import the app" in done.stderr


def test_a_password_alone_and_over_the_urls(server):
    server.client().config_set("requirepass", "token")
    with Admin(server.url.replace("//", "//someone:stale@"), credentials=lambda: (None, "token")) as admin:
        assert admin.status().dead == 0


@pytest.mark.long
def test_sentinels_are_not_given_the_token(tmp_path):
    with SentinelGroup(tmp_path, sentinels=1) as group, group.primary.client() as primary:
        primary.execute_command("ACL", "SETUSER", "me", "on", ">token", "~*", "+@all")
        app = App(redis_url=group.url, credentials=lambda: ("me", "token"))
        app.enqueue("any")
        assert "me" in {client["user"] for client in primary.client_list()}


@pytest.mark.parametrize(
    "said",
    [
        "service is not available",
        "Exceeded limit of IAM Authentication requests",
        "(ERR_IAM_EXHAUSTED) Memorystore IAM authentication backend quota exceeded.",
    ],
)
def test_a_login_service_that_is_away_is_not_a_wrong_password(said):
    assert isinstance(explain(redis.AuthenticationError(said), address.parse("redis://example")), Unavailable)
