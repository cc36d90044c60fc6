"""status(), result() and cancel()."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from forkfetch import ConfigError, JobFailed, ResultTimeout
from harness.servers import RedisServer
from harness.waiting import wait_for
from tests.support.project import Project
from tests.support.state import make_due

TRACKED = """
from decimal import Decimal

@app.job(result_ttl=60)
def price(cents: int) -> Decimal:
    note("priced", cents)
    return Decimal(cents) / 100
"""


def wait_for_waiters(project, count):
    wait_for(lambda: project.redis.info("clients")["blocked_clients"] == count, "result() to block")


def test_the_status_follows_the_job_and_the_result_comes_back_as_annotated(project):
    jobs = project.define("""
        from decimal import Decimal

        @app.job(result_ttl=60, backoff=lambda attempt, error: 600)
        def second_time() -> list[Decimal]:
            gated()
            if current_job().attempt == 1:
                raise ValueError
            return [Decimal("1.10")]
    """)
    handle = jobs.second_time.using(delay=600).enqueue()
    assert handle.status() == "scheduled"
    jobs.gated.enqueue(gate="first")
    master = project.start()
    project.wait_for("start")
    make_due(project, "schedule")
    wait_for(lambda: handle.status() == "queued")
    project.open_gate("first")
    project.wait_for("start", 2)
    assert handle.status() == "running"
    [worker] = master.children("worker")
    project.open_gate()
    wait_for(lambda: handle.status() == "retrying")
    with pytest.raises(ResultTimeout, match="is still retrying"):
        handle.result(timeout=0.05)
    make_due(project, "retry")
    assert repr(handle.result(timeout=30)) == "[Decimal('1.10')]"
    worker.suspend()
    assert project.working() == []
    assert handle.status() == "succeeded"
    assert jobs.app.handle(f" {handle.jid}\n").result() == [Decimal("1.10")]
    assert not handle.cancel()


@pytest.mark.single_server
def test_result_blocks_without_polling_and_wakes_every_waiter(project):
    handle = project.define(TRACKED).price.enqueue(150)
    with ThreadPoolExecutor() as threads:
        results = [threads.submit(handle.result, 30) for _ in range(3)]
        wait_for_waiters(project, 3)
        project.redis.config_resetstat()
        time.sleep(0.5)
        assert project.redis.info("stats")["total_commands_processed"] <= 1
        project.burst()
        assert [result.result() for result in results] == [Decimal("1.5")] * 3


def test_a_wait_for_a_result_outlasts_a_restart_of_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server, Project(tmp_path, server) as project:
        handle = project.define(TRACKED).price.enqueue(100)
        project.redis.save()
        with ThreadPoolExecutor() as threads:
            result = threads.submit(handle.result, 30)
            wait_for_waiters(project, 1)
            server.restart()
            project.burst()
            assert result.result() == 1


def test_each_way_to_end_without_a_result_raises_job_failed_with_the_reason(project):
    jobs = project.define(
        """
        @app.job(result_ttl=60, retries=0)
        def raises():
            raise KeyError("lost")

        @app.job(result_ttl=60)
        def discards():
            raise Discard("stale")

        @app.job(result_ttl=60)
        def returns_a_set():
            return {1}

        @app.job(result_ttl=60)
        def returns_too_much():
            return "x" * 2000

        @app.job(result_ttl=60)
        def crashes():
            os._exit(3)

        @app.job
        def untracked():
            return object()
        """,
        options="max_payload_bytes=1000",
    )
    expected = {
        jobs.raises.enqueue(): "dead: KeyError: 'lost'",
        jobs.discards.enqueue(): "cancelled: it was discarded: stale",
        jobs.returns_a_set.enqueue(): r"dead: TypeError: Its result \(set\) cannot be sent",
        jobs.returns_too_much.enqueue(): "dead: ValueError: Its result cannot be stored",
        jobs.crashes.enqueue(): "dead: WorkerCrashed: its worker exited with status 3",
    }
    jobs.untracked.enqueue()
    project.burst("--max-crashes", 1)
    for handle, reason in expected.items():
        with pytest.raises(JobFailed, match=reason):
            handle.result(timeout=0)
        assert handle.status() == reason.partition(":")[0]
    assert (len(project.stored("dead")), project.stored("retry")) == (4, [])


def test_the_ttl_counts_from_the_end_and_then_nothing_is_left(project):
    jobs = project.define("brief = app.job(lambda: 1, name='brief', result_ttl=0.2)")
    handle = jobs.brief.enqueue()
    time.sleep(0.3)
    assert handle.status() == "queued"
    project.burst()
    wait_for(lambda: handle.status() == "unknown")
    with pytest.raises(JobFailed, match="Nothing is known"):
        handle.result()
    wait_for(lambda: not project.redis.keys(f"*{handle.jid}*"), "the job's keys to expire")


def test_a_job_from_another_producer_keeps_a_result_if_its_definition_says_so(project):
    jobs = project.define(TRACKED)
    jid = project.push("jobs.price", 250)
    project.burst()
    assert jobs.app.handle(jid).result() == Decimal("2.5")


def test_without_result_ttl_a_handle_says_what_to_add(project):
    handle = project.define().noop.enqueue()
    for ask in (handle.status, handle.result):
        with pytest.raises(ConfigError, match="Add result_ttl"):
            ask()


def test_cancel_finds_a_job_wherever_it_waits_and_no_other(project):
    jobs = project.define(TRACKED)
    deep = jobs.price.enqueue(1)
    mentions_it = jobs.quick.enqueue(deep.jid)
    jobs.noop.enqueue_many([()] * 2500)
    handles = [deep, jobs.price.using(delay=600).enqueue(2), jobs.quick.using(queue="other").enqueue()]
    assert [handle.cancel() for handle in handles] == [True] * 3
    assert [handle.cancel() for handle in handles] == [False] * 3
    assert deep.status() == "cancelled"
    with pytest.raises(JobFailed, match="cancelled"):
        deep.result()
    assert project.queued()[0]["jid"] == mentions_it.jid
    assert (len(project.queued()), project.queued("other"), project.stored("schedule")) == (2501, [], [])


def test_cancel_takes_a_job_that_is_retrying_or_waiting_on_a_limit_but_not_a_running_one(project):
    jobs = project.define("single = app.job(gated, name='single', limits=[Concurrency(1)])")
    running, waiting, retrying = jobs.single.enqueue(1), jobs.single.enqueue(2), jobs.app.enqueue("unknown")
    master = project.start(workers=2)
    project.wait_for_stored("retry")
    [start] = project.wait_for("start")
    if start["value"] == 2:
        running, waiting = waiting, running
    wait_for(lambda: project.redis.keys("forkfetch:waiting:*"))
    assert (running.cancel(), waiting.cancel(), retrying.cancel()) == (False, True, True)
    project.open_gate()
    assert master.stop() == 0
    assert project.values("done") == [start["value"]]
    assert project.queued() == project.stored("retry") == project.redis.keys("forkfetch:waiting:*") == []


def test_a_job_is_cancelled_or_runs_and_never_both(project):
    jobs = project.define()
    project.start(workers=2).wait_until_idle(2)
    handles = [jobs.quick.using(delay=n % 2 * 0.01).enqueue(n) for n in range(20)]
    cancelled = {n for n, handle in enumerate(handles) if handle.cancel()}
    cancelled |= {n for n in range(20, 300) if jobs.quick.enqueue(n).cancel()}
    project.wait_for("done", 300 - len(cancelled))
    assert sorted(project.values("done")) == sorted(set(range(300)) - cancelled)
    assert project.queued() == project.stored("schedule") == []


def test_only_a_job_that_is_waited_for_leaves_a_token_to_wake_by(project):
    jobs = project.define(TRACKED)
    awaited, unawaited = jobs.price.enqueue(1), jobs.price.enqueue(2)
    with pytest.raises(ResultTimeout):
        awaited.result(0.01)
    project.burst()
    assert project.redis.keys("forkfetch:ended:*") == [f"forkfetch:ended:{awaited.jid}".encode()]
    assert unawaited.result(0) == Decimal("0.02")


@pytest.mark.alone
def test_a_wait_that_starts_just_after_the_ending_does_not_block(project):
    jobs = project.define(TRACKED)
    handle = jobs.price.enqueue(1)
    project.burst()
    began = time.monotonic()
    for _ in range(2):  # The first must leave the second the same to see.
        jobs.app._client.wait_for_end(handle.jid, began, 10)
    assert time.monotonic() - began < 5
