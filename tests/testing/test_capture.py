"""forkfetch.testing and its pytest fixtures."""

import asyncio
import contextlib
import contextvars
import itertools
import sys
import threading
from datetime import datetime, timezone
from decimal import Decimal
from typing import get_args

import pytest

from forkfetch import (
    App,
    Concurrency,
    Discard,
    DuplicateJob,
    EnqueueError,
    JobFailed,
    Rate,
    Requeue,
    Retry,
    Unique,
    current_job,
)
from forkfetch.errors import UnknownJob
from forkfetch.protocol.payloads import OnConflict
from forkfetch.testing import capture
from tests.support.project import Project


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # With no URL and no embedded server, any use of Redis raises.
    return App()


@pytest.fixture
def jobs(app):
    with capture(app) as captured:
        yield captured


def test_enqueued_shows_jobs_as_a_worker_would_decode_them(app, jobs):
    @app.job(name="charge", queue="billing")
    def charge(amount: Decimal, tags=None):
        pass

    tags, moment = ["<a>"], datetime(2040, 1, 1, tzinfo=timezone.utc)
    handle = charge.using(delay=60, meta={"user": 7}).enqueue(Decimal("1.10"), tags=tags)
    tags.append("too late")
    charge.using(at=moment, queue="slow").enqueue_many([(Decimal(2), (1, 2))])
    app.enqueue("Ruby::Job", args=[1])

    first, second, third = jobs.enqueued
    assert (first.name, first.jid, first.queue, first.delay) == ("charge", handle.jid, "billing", 60)
    assert (first.args, first.kwargs, first.meta) == ((Decimal("1.10"),), {"tags": ["<a>"]}, {"user": 7})
    assert (second.args, second.queue, second.at, second.delay) == ((Decimal(2), [1, 2]), "slow", moment, None)
    assert (third.name, third.args) == ("Ruby::Job", (1,))
    with pytest.raises(TypeError, match="'tags'"):
        charge.enqueue(Decimal(1), tags={1, 2})
    with pytest.raises(UnknownJob):
        jobs.drain()


def test_drain_runs_jobs_and_their_offspring_in_the_order_they_are_due(app, jobs):
    ran = []

    @app.job
    def step(label, then=None):
        ran.append(label)
        if then:
            step.using(delay=then).enqueue(f"after {label}")

    step.using(delay=3600).enqueue("hour", then=3600)
    step.using(delay=5400).enqueue("90 minutes")
    step.enqueue("now", then=1)
    step.enqueue("next")
    assert jobs.drain(limit=1) == 1
    assert ran == ["now"]
    assert jobs.drain() == 5
    assert ran == ["now", "next", "after now", "hour", "90 minutes", "after hour"]
    assert jobs.enqueued == []


def test_middleware_and_hooks_run_and_context_does_not_leak(app, jobs):
    seen, variable = [], contextvars.ContextVar("variable", default="clean")
    app.on_enqueue(lambda job: job.meta.update(trace="t"))
    app.on_error(lambda job, error: seen.append(("error", current_job().attempt, str(error))))
    app.on_dead(lambda job, error: seen.append(("dead", job.attempt)))

    @app.middleware
    def around(job, call_next):
        seen.append((job.meta["trace"], variable.get()))
        call_next()

    @app.job(retries=1, backoff=lambda attempt, error: 7)
    def fail():
        variable.set("dirty")
        raise ValueError("no")

    fail.enqueue()
    with pytest.raises(ValueError, match="no"):
        jobs.drain()
    assert [(job.attempt, job.delay, job.error) for job in jobs.enqueued] == [(2, 7, "ValueError: no")]
    assert jobs.drain(raise_errors=False) == 1
    assert seen == [("t", "clean"), ("error", 1, "no"), ("t", "clean"), ("error", 2, "no"), ("dead", 2)]
    assert [job.error for job in jobs.dead] == ["ValueError: no"]
    with pytest.raises(RuntimeError):
        current_job()


def test_retry_requeue_and_discard_steer_without_raising(app, jobs):
    steps, attempts = [Requeue(), Retry(), Discard("gone"), Retry(), Retry()], []

    @app.job(retries=1, result_ttl=60)
    def steer():
        attempts.append(current_job().attempt)
        raise steps.pop(0)

    handle = steer.enqueue()
    assert jobs.drain() == 3
    assert (attempts, handle.status(), jobs.dead) == ([1, 1, 2], "cancelled", [])
    steer.enqueue()
    with pytest.raises(JobFailed, match="no retries left"):
        jobs.drain()


def test_a_job_that_never_ends_is_named(app, jobs, monkeypatch):
    monkeypatch.setattr("forkfetch.testing.capturing._MOST_EXTRA_RUNS", 20)

    @app.job(name="poll")
    def poll():
        poll.using(delay=60).enqueue()

    poll.enqueue()
    with pytest.raises(RuntimeError, match=r"poll is still waiting.*limit=N"):
        jobs.drain()
    assert jobs.drain(limit=50) == 50


def test_handles_work_and_waiting_for_a_result_runs_the_job(app, jobs):
    @app.job(result_ttl=60, retries=2)
    def inverse(number: int) -> Decimal:
        return Decimal(1) / number

    @app.job(result_ttl=60)
    def unsendable():
        return {1}

    good, bad, late = inverse.enqueue(4), inverse.enqueue(0), inverse.using(delay=10**6).enqueue(1)
    assert (good.status(), late.status(), app.handle("nobody").status()) == ("queued", "scheduled", "unknown")
    assert app.handle(good.jid).result() == Decimal("0.25")
    with pytest.raises(JobFailed, match="DivisionByZero"):
        bad.result()
    assert (late.cancel(), late.cancel(), late.status(), jobs.drain()) == (True, False, "cancelled", 0)
    unsendable.enqueue()
    with pytest.raises(TypeError, match="Its result"):
        jobs.drain()
    assert jobs.enqueued == []


def test_async_jobs_share_a_loop_and_run_from_an_async_test(app, jobs):
    loops = []

    @app.job(result_ttl=60)
    async def factorial(number: int) -> int:
        loops.append(asyncio.get_running_loop())
        assert current_job().args == (number,)
        return number * (await factorial.aenqueue(number - 1)).result() if number else 1

    async def test():
        await factorial.aenqueue(0)
        return (await factorial.aenqueue(3)).result()

    assert asyncio.run(test()) == 6
    assert loops[0] is loops[1]


def test_capture_covers_threads_nests_and_ends(app):
    job = app.job(name="job")(lambda: None)
    threads = set(threading.enumerate())
    with capture(app) as outer:
        with capture(app) as inner:
            thread = threading.Thread(target=job.enqueue)
            thread.start()
            thread.join()
        assert (len(inner.enqueued), len(outer.enqueued)) == (1, 0)
    assert set(threading.enumerate()) <= threads
    with pytest.raises(EnqueueError, match="No Redis URL"):
        job.enqueue()


def test_duplicates_fare_as_they_do_in_redis(server):
    def story(app, kind, on_conflict):
        unique = Unique(kind, on_conflict=on_conflict, ttl=600)
        job = app.job(name=f"{kind} {on_conflict}", unique=unique, result_ttl=60)(lambda key: None)
        handles = []
        for key in (1, 1, 2, "cancel", 1):
            if key == "cancel":
                handles[0].cancel()
            else:
                with contextlib.suppress(DuplicateJob):
                    handles.append(job.enqueue(key))
        return [(handle.duplicate, handle.status()) for handle in handles]

    real, captured = App(redis_url=server.url), App()
    kinds = ("until_executing", "until_executed", "until_expired", "while_executing")
    with capture(captured) as jobs, server.client() as redis:
        for case in itertools.product(kinds, get_args(OnConflict)):
            assert story(captured, *case) == story(real, *case), case
        assert len(jobs.dead) == redis.zcard("dead") > 0


@pytest.mark.parametrize(
    ("kind", "while_running", "afterwards"),
    [("until_executing", False, False), ("until_executed", True, False), ("until_expired", True, True)],
)
def test_a_lock_ends_when_its_type_says(app, jobs, kind, while_running, afterwards):
    duplicates = []

    @app.job(unique=Unique(kind, ttl=600))
    def once():
        if not duplicates:
            duplicates.append(once.enqueue().duplicate)

    once.enqueue()
    jobs.drain()
    assert (*duplicates, once.enqueue().duplicate) == (while_running, afterwards)


@pytest.mark.long
def test_pytest_finds_the_fixture_and_each_test_starts_empty(tmp_path):
    with Project(tmp_path, None) as project:
        project.define()
        (tmp_path / "test_user.py").write_text(
            "import pytest\n"
            "@pytest.mark.parametrize('round', [1, 2])\n"
            "def test_it(forkfetch_jobs, round):\n"
            "    import jobs\n"
            "    jobs.quick.enqueue(round)\n"
            "    jobs.quick.using(delay=60).enqueue('left over')\n"
            "    assert len(forkfetch_jobs.enqueued) == 2\n"
            "    forkfetch_jobs.drain(limit=1)\n"
        )
        lost = project.run(sys.executable, "-m", "pytest", "-x")
        assert "forkfetch_jobs does not know your App" in lost.stdout
        (tmp_path / "pyproject.toml").write_text('[tool.pytest.ini_options]\nforkfetch_app = "jobs"\n')
        found = project.run(sys.executable, "-m", "pytest")
        assert found.returncode == 0, found.stdout
        assert project.values("done") == [1, 2]


@pytest.mark.parametrize("missing", ["fakeredis", "lupa"])
@pytest.mark.long
def test_without_the_extra_pytest_still_works_and_capture_names_the_extra(tmp_path, missing):
    with Project(tmp_path, None) as project:
        project.define()
        (tmp_path / "test_user.py").write_text("def test_other(): pass\ndef test_jobs(forkfetch_jobs): pass\n")
        code = f"import sys, pytest; sys.modules[{missing!r}] = None; pytest.main(['-o', 'forkfetch_app=jobs'])"
        output = project.run(sys.executable, "-c", code).stdout
        assert f"ConfigError: capture needs {missing}. Install the testing extra" in output
        assert "1 passed, 1 error" in output


def test_limits_do_not_apply(app, jobs):
    @app.job(limits=[Concurrency(1), Rate(1, per=3600)], result_ttl=60)
    def countdown(number: int) -> int:
        return countdown.enqueue(number - 1).result(timeout=5) + 1 if number else 0

    assert countdown.enqueue(3).result(timeout=5) == 3


def test_a_plain_job_that_is_cancelled_as_it_runs_is_not_retried(app, jobs):
    @app.job
    def fails():
        assert app.handle(current_job().jid).cancel(running=True)
        raise ValueError

    fails.enqueue()
    assert (jobs.drain(), jobs.enqueued, jobs.dead) == (1, [], [])
