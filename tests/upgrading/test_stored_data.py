"""What an earlier release left in Redis, the working tree finishes."""

import time

import pytest

from harness.waiting import wait_for
from tests.support.state import make_due, schedule_in_code, waiting
from tests.upgrading.scenario import Scenario


# Format 1 has no namespaces, and so never was on a Cluster.
@pytest.mark.parametrize(("stored_format", "server"), [(1, "one"), (2, "one"), (2, "cluster")], indirect=["server"])
def test_a_job_in_every_place(project, new, stored_format, server):
    scenario = Scenario(project, stored_format).leave()
    log = scenario.recover(new)
    assert "Migrated the data to format 3" in log and "cannot be read" not in log
    scenario.check_the_stored_jobs()
    scenario.finish(new)


def test_a_batch_whose_release_was_cut_short(project, old, new):
    jobs = project.define("""
        double = app.job(lambda number: 2 * number, name="double", result_ttl=600)
        only = app.job(lambda number: 2 * number, name="only", result_ttl=600, unique=Unique(), priority=1)
    """)
    old.python("-c", """if True:
        from jobs import *
        import forkfetch.api.filling
        forkfetch.api.filling._finish = lambda *_: os._exit(0)
        app.batch([(double, only)[n % 2].bind(n) for n in range(500)], then=quick.bind("then"), id="cut short")
    """)  # fmt: skip
    [unreleased] = project.redis.keys("forkfetch:unreleased:*")
    assert project.redis.llen(unreleased) == 400
    new.start()
    project.wait_for("done")
    assert list(jobs.app.find_batch("cut short").results()) == list(range(0, 1000, 2))


def test_a_member_that_was_lost_before_the_upgrade_does_not_keep_its_batch_open(project, old, new):
    jobs = project.define("only = app.job(quick, name='only', unique=Unique())")
    old.evaluate(
        "app.batch([only.using(queue='lost').bind(1), noop.bind()], on_failure=quick.bind('failure'), id='b').id"
    )
    project.redis.delete("queue:lost")
    new.start("--reaper-interval", 0.1)
    assert project.wait_for("done")[0]["value"] == "failure"
    status = jobs.app.find_batch("b").status()
    assert (status.succeeded, status.failed) == (1, 1)
    assert not jobs.only.enqueue(1).duplicate


def test_a_debounced_job_that_was_running_gives_way_to_the_newer_call(project, old, new):
    jobs = project.define("sync = app.job(gated, name='sync', result_ttl=600, unique=Debounce(0.01, key='gate'))")
    master = old.start(ttl=1)
    first = old.evaluate("sync.enqueue('first').jid")
    project.wait_for("start")
    old.evaluate("sync.enqueue('second').jid")
    master.kill_tree()
    project.open_gate()
    new.start()
    project.wait_for("done")
    wait_for(lambda: jobs.app.handle(first).status() == "cancelled")
    assert project.values("start") == ["first", "second"]


def test_a_job_of_the_largest_size_still_runs_with_its_header(project, earlier, new):
    source = "big = app.job(lambda text: len(text), name='big', result_ttl=600)"
    project.define(source)
    jid = earlier.evaluate("big.enqueue('x' * 2_000_000).jid")
    jobs = project.define(source, options=f"max_payload_bytes={len(project.redis.lindex('queue:default', 0))}")
    new.burst()
    assert jobs.app.handle(jid).result(0) == 2_000_000


def test_a_job_in_its_async_form_stays_so(project, old, new):
    """Django's backend has one job name for its plain tasks and its async tasks."""
    project.define("""
        async def in_async_form():
            quick("async")

        both = app.job(lambda: quick("plain"), name="both")
        form = both._definition.add_async_form(in_async_form)
    """)
    old.evaluate("[both.enqueue().jid, both._send(app._client.prepare(form, both._options, (), {})).jid]")
    old.burst("--queues", "spare")
    new.burst("--threads", 1, "--coroutines", 1)
    assert sorted(project.values("done")) == ["async", "plain"]


def test_a_job_that_only_its_worker_knew_to_keep_a_result_stays_tracked(project, earlier, new):
    jobs = project.define("""
        @app.job(name="from Ruby", result_ttl=600, backoff=lambda *_: 600)
        def fails_once():
            return 1 / (current_job().attempt - 1)
    """)
    handle = jobs.app.handle(project.push("from Ruby"))
    earlier.burst()
    new.start().wait_until_idle()
    assert handle.status() == "retrying"
    make_due(project, "retry")
    assert handle.result(30) == 1


def test_a_spent_rate_a_pause_and_a_count_of_crashes_carry_over(project, earlier, new):
    project.define("""
        hourly = app.job(lambda tenant: quick(tenant), name="hourly", limits=[Rate(1, per=3600, key="tenant")])
        poison = app.job(lambda: note("poison") or os._exit(1), name="poison")
    """)
    earlier.evaluate("[hourly.enqueue('a').jid, poison.enqueue().jid, quick.using(queue='held').enqueue('held').jid]")
    earlier.ctl("pause", "held")
    master = earlier.start("--queues", "default,held")
    project.wait_for_stored("schedule")
    assert master.stop() == 0

    earlier.evaluate("hourly.enqueue_many([('a',), ('b',)])")
    new.start("--queues", "default,held")
    assert [job["crashes"] for job in project.wait_for_stored("dead")] == [3]
    wait_for(lambda: waiting(project) == 1 and len(project.events("done")) == 2)
    assert (project.values("done"), len(project.events("poison"))) == (["a", "b"], 3)


def test_a_waiter_is_judged_anew_when_the_next_release_drops_its_limit(project, earlier, new):
    project.define("hourly = app.job(quick, name='hourly', limits=[Rate(1, per=3600)])")
    earlier.evaluate("hourly.enqueue_many([(1,), (2,)])")
    master = earlier.start(ttl=1)
    wait_for(lambda: waiting(project) == 1)
    assert master.stop() == 0
    project.define("hourly = app.job(quick, name='hourly')")
    new.start(ttl=1)
    project.wait_for("done", 2)


def test_cron_goes_on_from_the_last_tick_and_one_run_catches_up(project, earlier, new):
    source = "app.cron('* * * * * *', name='tick', queue='ticks'{})(lambda: None)"
    project.define(source.format(""))

    def after_some_ticks(version):
        count = project.redis.llen("queue:ticks")
        master = version.start("--queues", "default")
        wait_for(lambda: project.redis.llen("queue:ticks") >= count + 2, "two ticks")
        assert master.stop() == 0
        return project.redis.llen("queue:ticks")

    ticks_before = after_some_ticks(earlier)
    [last_before] = project.redis.hvals("forkfetch:cron")
    project.define(source.format(", expires=600"))  # An expiry counts from its tick.
    wait_for(lambda: time.time() > float(last_before) + 4, "some ticks to be missed")
    after_some_ticks(new)
    first, *later = (round(job["start_by"] - 600) for job in project.queued("ticks")[ticks_before:])
    assert first >= float(last_before) + 4 and later == list(range(first + 1, first + 1 + len(later)))
    assert float(project.redis.hget(schedule_in_code("tick", "* * * * * *"), "began")) < float(last_before)
