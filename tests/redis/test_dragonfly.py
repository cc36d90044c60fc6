"""forkfetch's scripts on a stand-in for Dragonfly."""

import math

import pytest

from forkfetch import App, EnqueueError
from forkfetch.protocol import scripts
from forkfetch.protocol.browsing import Reader
from forkfetch.protocol.scripts import Script
from forkfetch.redis import address
from forkfetch.redis.errors import explain, is_full
from tests.redis.dragonfly import Dragonfly
from tests.redis.every_feature import use_every_feature
from tests.redis.test_connecting import diagnosis, refusal
from tests.support.connecting import connect
from tests.support.project import Project


@pytest.fixture
def project(request, tmp_path, server):
    with (
        Dragonfly(tmp_path / "dragonfly", server, getattr(request, "param", "1.36")) as dragonfly,
        Project(tmp_path, dragonfly) as project,
    ):
        yield project


def run(url, monkeypatch, body):
    source = f'local base = require("base")\nfunction scripts.probe()\n  {body}\nend\n'
    monkeypatch.setitem(scripts.SOURCES, "probe.lua", source)
    with connect(url) as connection:
        return connection.run(Script("probe", "probe"), {})


def test_the_stand_in_differs_from_redis_as_dragonfly_does(project):
    project.redis.zadd("set", {"a": 1.5})
    source = "return {redis.pcall('GET', 'set').err, type(redis.call('ZSCORE', 'set', 'a')), 4 / 2, _VERSION}"
    error, *rest = project.redis.eval(source, 0)
    assert error.startswith(b"-WRONGTYPE") and rest == [b"number", b"2", b"Lua 5.4"]


@pytest.mark.long
@pytest.mark.parametrize("flags", [(), ("--threads", 3, "--coroutines", 3)], ids=["one at a time", "many at once"])
def test_every_feature_works(project, flags):
    use_every_feature(project, *flags)


def test_a_script_gets_scores_as_exact_text(project, monkeypatch):
    late, whole = 1800000000.1234567, 2**45 * 100 + 1
    project.redis.zadd("set", {"late": late, "whole": whole, "never": math.inf})
    for call in ("base.call", "base.call_if_right_type"):
        body = f"""
            local range = {call}("ZRANGE", "set", "0", "-1", "WITHSCORES")
            return {{ {call}("ZCARD", "set"), {call}("ZSCORE", "set", "absent"), {call}("ZSCORE", "set", "late"),
              range[2], range[4], range[6] }}
        """
        count, absent, *scores = run(project.url, monkeypatch, body)
        assert (count, absent) == (3, None)
        assert [float(score.decode()) for score in scores] == [late, late, whole, math.inf]


def test_a_script_gives_and_writes_whole_numbers_as_on_redis(project, monkeypatch):
    reply = run(project.url, monkeypatch, "return { 4 / 2, base.whole(7 / 2), base.whole(2 ^ 45) }")
    assert reply == [2, b"3", b"35184372088832"]


def test_a_queue_of_the_wrong_type_is_named_and_holds_up_no_other(project):
    jobs = project.define()
    project.redis.set("queue:taken", "by another program")
    with pytest.raises(EnqueueError, match=r"WRONGTYPE.*queue:taken"):
        jobs.quick.using(queue="taken", jid="mine").enqueue()
    jobs.quick.enqueue("served")
    project.start("--queues", "taken,default")
    assert project.wait_for("done", timeout=10)[0]["value"] == "served"


def test_a_key_that_may_have_the_wrong_type_is_passed_over(project, monkeypatch):
    project.redis.set("text", "")
    assert run(project.url, monkeypatch, 'return base.call_if_right_type("LLEN", "text") or "passed"') == b"passed"


def test_a_page_of_jobs_that_are_microseconds_apart_finds_its_place_among_them(project):
    project.redis.zadd("schedule", {f"job {at}": 4e9 + at / 1e6 for at in range(30)})
    with connect(project.url) as connection:
        window = Reader("schedule", "earliest").at(connection, 20, 1)
    assert (window.last.rank, window.last.score) == (0, 4e9 + 20 / 1e6)


@pytest.mark.parametrize("project", ["1.35"], indirect=True)
def test_a_release_whose_json_gives_only_floats_is_refused(project):
    advice = "Use Dragonfly 1.36 or later."
    with pytest.raises(EnqueueError, match=f"^Nothing was enqueued.*{advice}"):
        App(redis_url=project.url).enqueue("any", delay=60)
    assert advice in diagnosis(project.url) and advice in refusal(project, project.url)


def test_dragonflys_words_for_a_full_server():
    assert is_full(explain(Exception("ERR Out of memory"), address.parse("redis://example")))
