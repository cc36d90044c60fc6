"""Failures, what a job raises to steer itself, and the dead set."""

import base64
import json
import re
import sys
import time
import zlib
from pathlib import Path

import pytest

from forkfetch.protocol import policy
from forkfetch.protocol.failures import MAX_MESSAGE, stored_traceback
from forkfetch.protocol.payloads import Payload
from forkfetch.worker.decisions import has_retries_left
from harness.waiting import wait_for

FAILING = """
def at_once(attempt, error):
    note("backoff", [attempt, repr(error)])
    return 0

@app.job(retries=2, backoff=at_once)
def fails(value=None):
    note("run", [value, current_job().attempt])
    raise ValueError("no good")

@app.job(retries=0)
def doomed(value=None):
    raise KeyError(value)
"""


def test_a_job_runs_once_more_than_its_retries_and_dies_with_its_error(project):
    jobs = project.define(FAILING)
    handle = jobs.fails.enqueue("a")
    master = project.burst()
    assert project.values("run") == [["a", 1], ["a", 2], ["a", 3]]
    assert project.values("backoff") == [[1, "ValueError('no good')"], [2, "ValueError('no good')"]]
    [dead] = project.stored("dead")
    assert (dead["jid"], dead["args"], dead["retry_count"]) == (handle.jid, ["a"], 2)
    assert (dead["error_class"], dead["error_message"]) == ("ValueError", "no good")
    assert dead["created_at"] < dead["failed_at"] < dead["enqueued_at"] < dead["retried_at"]
    [frame] = json.loads(zlib.decompress(base64.b64decode(dead["error_backtrace"])))
    assert frame.endswith(":in fails")
    assert 'raise ValueError("no good")' in stored_traceback(Payload(json.dumps(dead).encode()))
    assert f"jobs.fails jid={handle.jid}: attempt 3 failed, moved to the dead set: ValueError: no good" in master.log
    assert project.redis.mget("stat:processed", "stat:failed") == [b"3", b"3"]
    assert project.stored("retry") == project.leftovers() == []


def test_sidekiqs_backoff_applies_by_default_and_when_the_jobs_own_is_broken(project):
    jobs = project.define("""
        def fail():
            raise ValueError

        for name, backoff in dict(none=None, raises=lambda *_: 1 / 0, junk=lambda *_: "soon").items():
            app.job(fail, name=name, backoff=backoff)
    """)
    for name in ("none", "raises", "junk"):
        jobs.app.enqueue(name)
    master = project.burst()
    retrying = [(json.loads(text), due) for text, due in project.redis.zrange("retry", 0, -1, withscores=True)]
    assert len(retrying) == 3
    for job, due in retrying:
        assert job["retry_count"] == 0 and "retried_at" not in job
        assert 15 <= due - job["failed_at"] < 30
    assert master.log.count("its backoff failed") == 2


def test_the_default_is_25_retries_over_about_three_weeks():
    def after_failure(number):
        return Payload(json.dumps({"class": "a", "retry": True, "retry_count": number - 2}).encode())

    assert has_retries_left(after_failure(25), None)
    assert not has_retries_left(after_failure(26), None)
    assert 20 < sum(map(policy.retry_delay, range(1, 26))) / 86400 < 21


@pytest.mark.parametrize("middleware", ["", "app.middleware(lambda job, call_next: call_next())"])
def test_retry_requeue_and_discard(project, middleware):
    jobs = project.define(f"""
        {middleware}
        app.on_error(lambda job, error: note("error", job.name))

        class Throttled(Retry):
            def __init__(self):
                pass

        @app.job(retries=1)
        def steer(name):
            first = not (HERE / name).exists()
            (HERE / name).touch()
            note("run", [name, current_job().attempt])
            try:
                if name == "discard":
                    raise Discard("not needed")
                if name == "retry":
                    raise Retry(delay=0)
                if name == "subclass":
                    raise Throttled
                if first:
                    raise Requeue(delay=600 if name == "later" else 0)
            except Exception:
                note("swallowed")
    """)
    jobs.steer.enqueue_many((name,) for name in ("requeue", "discard", "later", "subclass", "retry"))
    master = project.burst("--prefetch", 1)
    assert project.values("run") == [
        ["requeue", 1], ["requeue", 1], ["discard", 1], ["later", 1], ["subclass", 1], ["retry", 1], ["retry", 2]
    ]  # fmt: skip
    [later] = project.stored("schedule")
    assert later["args"] == ["later"] and "retry_count" not in later
    assert [job["args"] for job in project.stored("retry")] == [["subclass"]]
    assert [(job["args"], job["error_class"]) for job in project.stored("dead")] == [(["retry"], "Retry")]
    assert project.values("swallowed") == project.values("error") == []
    assert "discarded: not needed" in master.log


def test_anything_raised_is_an_ordinary_failure_and_the_worker_lives(project):
    jobs = project.define(r"""
        class Unprintable(Exception):
            def __str__(self):
                raise SystemExit

        ERRORS = [
            SystemExit(0), KeyboardInterrupt(), asyncio.CancelledError(), GeneratorExit(), MemoryError(),
            Unprintable(), OSError("bad \udcff \0 bytes"),
        ]

        @app.job(retries=0)
        def plain(position):
            note("run")
            raise ERRORS[position]

        @app.job(retries=0)
        async def awaited(position):
            await asyncio.sleep(0)
            plain(position)

        @app.job(retries=0)
        def recurses():
            recurses()
    """)
    for job in (jobs.plain, jobs.awaited):
        job.enqueue_many((position,) for position in range(len(jobs.ERRORS)))
    jobs.recurses.enqueue()
    jobs.quick.enqueue()
    project.burst()
    names = [type(error).__name__ for error in jobs.ERRORS]
    assert [job["error_class"] for job in project.stored("dead")] == [*names, *names, "RecursionError"]
    assert len(project.events("done")) == 1
    assert len({event["pid"] for event in project.events()}) == 1


def test_a_10_mb_message_is_cut_short_in_redis_and_in_the_log(project):
    jobs = project.define("""
        @app.job(retries=0)
        def shouts():
            raise ValueError("x" * 10_000_000) from OSError("y" * 10_000_000)
    """)
    jobs.shouts.enqueue()
    master = project.burst()
    [text] = project.redis.zrange("dead", 0, -1)
    assert json.loads(text)["error_message"] == "x" * MAX_MESSAGE
    assert len(text) < 15_000
    assert len(master.log) < 40_000


def test_a_name_that_the_worker_does_not_know_is_retried_until_it_is_deployed(project):
    project.define().app.enqueue("jobs.newcomer", args=[1])
    project.burst()
    [job] = project.stored("retry")
    assert "no job named 'jobs.newcomer'" in job["error_message"]
    project.define("app.job(quick, name='jobs.newcomer')")
    project.redis.zadd("retry", dict.fromkeys(project.redis.zrange("retry", 0, -1), 0))
    project.burst()
    assert project.values("done") == [1]


def test_a_foreign_payloads_own_retry_settings_are_honoured(project):
    project.define(FAILING)
    long_ago = time.time() - 100
    cases = {
        "false": {"retry": False},
        "zero": {"retry": 0},
        "one": {"retry": 1},
        "true": {"retry": True},
        "absent": {},
        "no burial": {"retry": 0, "dead": False},
        "elsewhere": {"retry": 1, "retry_queue": "low"},
        "window over": {"retry_for": 50, "retry_count": 0, "failed_at": int(long_ago * 1000)},
    }
    for name, fields in cases.items():
        project.push("jobs.fails", name, **fields)
    project.burst()
    runs = {name: sum(value == name for value, _ in project.values("run")) for name in cases}
    assert runs == {**dict.fromkeys(cases, 1), "one": 2, "true": 3, "absent": 3}
    dead = {job["args"][0]: job for job in project.stored("dead")}
    assert dead.keys() == {"zero", "one", "true", "absent", "window over"}
    assert dead["window over"]["failed_at"] == pytest.approx(long_ago, abs=0.01)
    assert [job["args"] for job in project.queued("low")] == [["elsewhere"]]


def test_the_dead_set_keeps_the_newest_up_to_its_cap_and_logs_each_that_it_drops(project):
    jobs = project.define(FAILING, options="max_dead=100")
    old = {json.dumps({"class": "Old", "args": [], "jid": f"old-{n}"}): n for n in range(50_000)}
    project.redis.zadd("dead", old)
    jobs.doomed.enqueue_many((n,) for n in range(150))
    master = project.start()
    wait_for(lambda: int(project.redis.get("stat:failed") or 0) == 150 and project.redis.zcard("dead") == 100)
    assert [job["args"] for job in project.stored("dead")] == [[n] for n in range(50, 150)]

    def dropped():
        lines = [line for line in master.log.splitlines() if "as App(max_dead=...) is 100" in line]
        return re.findall(r"jid=([\w-]+)", "\n".join(lines))

    wait_for(lambda: len(set(dropped())) == 50_050, "each dropped job to be logged")


CAUSED = """
class Throttled(Retry):
    pass

def steer(how):
    try:
        raise ConnectionError("the bank is away")
    except ConnectionError as error:
        if how == "from":
            raise Retry(60) from error
        if how == "implied":
            raise Retry(60)
        if how == "hidden":
            raise Retry(60) from None
        if how == "subclass":
            raise Throttled(60) from error
        if how == "requeue":
            raise Requeue(60) from error
        raise Discard("no use") from error

plain = app.job(steer, name="plain")

@app.job(name="awaited")
async def awaited(how):
    await asyncio.sleep(0)
    steer(how)
"""


@pytest.mark.parametrize("flags", [(), ("--threads", 2, "--coroutines", 2)], ids=["one at a time", "many"])
def test_what_steers_a_job_names_the_error_that_caused_it(project, flags):
    jobs, cause = project.define(CAUSED), "ConnectionError: the bank is away"
    endings = {
        "from": f"retrying in 60 s: {cause}",
        "implied": f"retrying in 60 s: {cause}",
        "hidden": "retrying in 60 s: Retry: the job asked to be retried",
        "subclass": f"Throttled: the job asked to be retried (caused by {cause})",
        "requeue": f"requeued (caused by {cause})",
        "discard": f"discarded: no use (caused by {cause})",
    }
    expected = {job.enqueue(how).jid: end for job in (jobs.plain, jobs.awaited) for how, end in endings.items()}
    expected[jobs.plain.using(retries=0).enqueue("from").jid] = f"moved to the dead set: {cause}"
    lines = project.burst("--log-level", "debug", *flags).log.splitlines()
    for jid, ending in expected.items():
        assert [line for line in lines if jid in line][-1].endswith(ending)
    (dead,) = project.redis.zrange("dead", 0, -1)
    assert "raise Retry(60) from error" in stored_traceback(Payload(dead))
    listed = project.run(Path(sys.executable).with_name("forkfetchctl"), "errors").stdout
    assert "ConnectionError" in listed and "the bank is away" in listed
