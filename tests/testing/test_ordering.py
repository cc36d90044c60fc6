"""Priorities, turns, expiry, debouncing and schedules under capture()."""

from datetime import datetime, timedelta, timezone

import pytest

from forkfetch import Debounce, JobFailed, Requeue, Unique
from tests.testing.test_capture import app, jobs

__all__ = ["app", "jobs"]


def test_jobs_run_by_priority_and_by_turns(app, jobs):
    ran = []
    work = app.job(lambda tenant, label: ran.append(label), name="work", fair_by="tenant")
    work.using(priority=-1).enqueue("b", "low")
    work.enqueue_many([("a", "a0"), ("a", "a1"), ("a", "a2"), ("b", "b0"), (None, "plain")])
    work.using(priority=1).enqueue("a", "high")
    assert {(job.priority, job.fair_key) for job in jobs.enqueued} == {
        (-1, "b"),
        (0, "a"),
        (0, "b"),
        (0, None),
        (1, "a"),
    }
    jobs.drain()
    assert ran == ["high", "a0", "b0", "plain", "a1", "a2", "low"]


def test_a_job_expires_by_the_clock_that_jumps(app, jobs):
    endings = []
    app.on_finish(lambda job, outcome: endings.append((job.name, outcome)))
    fresh = app.job(lambda: "ran", name="fresh", expires=60, result_ttl=60)

    @app.job(name="polling", expires=60)
    def polling():
        raise Requeue(25, front=True)

    late, delayed = (
        fresh.using(expires=datetime(2020, 1, 1, tzinfo=timezone.utc)).enqueue(),
        fresh.using(delay=3600).enqueue(),
    )
    polling.enqueue()
    assert jobs.drain() == 5
    assert (delayed.result(), late.status(), jobs.dead) == ("ran", "expired", [])
    assert endings == [("fresh", "expired"), ("polling", "expired"), ("fresh", "succeeded")]
    with pytest.raises(JobFailed, match="is expired"):
        late.result()


def test_only_the_last_debounced_call_runs_and_one_made_during_a_run_follows_it(app, jobs):
    ran = []

    @app.job(name="reindex", unique=Debounce(10, key="doc", max_wait=60))
    def reindex(doc, edit):
        ran.append(edit)
        if edit == 2:
            reindex.enqueue(doc, 3)

    reindex.enqueue_many((7, edit) for edit in range(3))
    assert [(job.args, job.delay) for job in jobs.enqueued] == [((7, 2), 10)]
    jobs.drain()
    assert ran == [2, 3]


def test_schedules_are_shown_and_never_tick(app, jobs):
    sync = app.job(lambda tenant: None, name="sync")
    app.schedule("often", sync.bind("a"), every=300)
    app.schedule("nightly", sync.bind("old"), every=1)
    app.schedule("nightly", sync.using(queue="night").bind("b"), cron="0 3 * * *", tz="Europe/Paris")
    shown = {
        name: (each.job.args, each.job.queue, each.every, each.cron, each.tz) for name, each in jobs.schedules.items()
    }
    assert shown == {
        "often": (("a",), "default", 300, None, None),
        "nightly": (("b",), "night", None, "0 3 * * *", "Europe/Paris"),
    }
    assert (app.unschedule("often"), app.unschedule("often"), list(jobs.schedules)) == (True, False, ["nightly"])
    assert jobs.drain() == 0


def test_all_queues_count_as_one(app, jobs):
    ran = []
    work = app.job(lambda tenant, label: ran.append(label), name="work", fair_by="tenant")
    work.using(queue="x").enqueue_many([("a", "a0"), ("a", "a1")])
    app.batch([work.using(queue="y").bind("b", "b0"), work.using(queue="y").bind("a", "a2")])
    work.using(queue="z", priority=1).enqueue("a", "high")
    work.using(queue="z", delay=1).enqueue("a", "later")
    assert [job.queue for job in jobs.enqueued] == ["x", "x", "y", "y", "z", "z"]
    jobs.drain()
    assert ran == ["high", "a0", "b0", "a1", "a2", "later"]


def test_jobs_that_are_due_together_run_by_priority_and_then_in_order(app, jobs):
    ran, moment = [], datetime(2040, 1, 1, tzinfo=timezone.utc)
    work = app.job(lambda label: ran.append(label), name="work")
    for when in ({"delay": 1 / 3}, {"at": moment}):
        work.using(**when).enqueue_many((number,) for number in range(300))
        work.using(**when).enqueue(300)
        work.using(**when, priority=1).enqueue("high")
    assert {(job.delay, job.at) for job in jobs.enqueued} == {(1 / 3, None), (None, moment)}
    jobs.drain()
    assert ran == ["high", *range(301)] * 2


def test_a_moment_that_a_job_takes_from_the_real_clock_counts_from_after_the_jumps(app, jobs):
    ran = []
    work = app.job(lambda label: ran.append(label), name="work")

    @app.job
    def tomorrow():
        now = datetime.now(timezone.utc)
        work.using(at=now + timedelta(minutes=2), expires=now + timedelta(minutes=3)).enqueue("second")
        work.using(delay=60).enqueue("first")

    tomorrow.using(delay=86400).enqueue()
    jobs.drain()
    assert ran == ["first", "second"]


@pytest.mark.long
def test_a_job_that_is_cancelled_deep_in_a_queue_is_neither_shown_nor_run(app, jobs):
    ran = []
    work = app.job(lambda number: ran.append(number), name="work", result_ttl=60)
    handles = [work.enqueue(number) for number in range(1100)]
    assert handles[500].cancel()
    left = [number for number in range(1100) if number != 500]
    assert [job.args[0] for job in jobs.enqueued] == left
    assert (jobs.drain(), ran) == (1099, left)


def test_the_clock_does_not_jump_to_a_job_that_was_cancelled(app, jobs):
    once = app.job(lambda: None, name="once", unique=Unique("until_expired", ttl=60))
    once.enqueue()
    assert app.job(lambda: None, name="never").using(delay=3600).enqueue().cancel()
    assert jobs.drain() == 1
    assert once.enqueue().duplicate


def test_a_low_priority_runs_after_the_last_plain_job_is_cancelled(app, jobs):
    work = app.job(lambda: None, name="work")
    work.using(priority=-1).enqueue(), work.enqueue()
    last = work.enqueue()
    assert jobs.drain(limit=1) == 1
    assert last.cancel()
    assert (jobs.drain(), jobs.enqueued) == (1, [])
