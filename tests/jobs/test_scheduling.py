"""Jobs that are due later."""

import itertools
import json
import time
from datetime import datetime, timedelta, timezone

from harness.waiting import wait_for


def test_a_delay_or_a_time_puts_the_job_in_schedule_unless_it_has_passed(project):
    jobs = project.define()
    moment = datetime(2090, 1, 1, 12, 0, 0, 500_000, timezone(timedelta(hours=2)))
    before = time.time()
    jobs.noop.using(delay=timedelta(minutes=1)).enqueue("delay")
    jobs.noop.using(at=moment, queue="slow").enqueue("at")
    jobs.noop.using(at=datetime(2000, 1, 1, tzinfo=timezone.utc)).enqueue("past")
    jobs.noop.using(delay=0).enqueue("now")
    (_, soon), (text, far) = project.redis.zrange("schedule", 0, -1, withscores=True)
    assert before + 60 <= soon <= time.time() + 60
    assert far == moment.timestamp()
    assert json.loads(text).keys() == {"class", "args", "queue", "jid", "retry", "created_at"}
    assert [job["args"] for job in project.queued()] == [["past"], ["now"]]


def test_due_jobs_reach_their_queues_in_order_and_never_early(project):
    jobs = project.define()
    project.start().wait_until_idle()
    start = datetime.now(timezone.utc) + timedelta(seconds=1)
    times = [start + timedelta(seconds=n / 20) for n in range(10)]
    for moment in reversed(times):
        jobs.noop.using(at=moment, queue="unserved").enqueue(moment.timestamp())
    jobs.noop.using(delay=600).enqueue()
    wait_for(lambda: project.redis.llen("queue:unserved") == 10)
    moved = project.queued("unserved")
    assert [job["args"][0] for job in moved] == [moment.timestamp() for moment in times]
    assert all(job["enqueued_at"] >= job["args"][0] for job in moved)
    assert len(project.stored("schedule")) == 1


def test_masters_that_race_and_die_move_each_due_job_exactly_once(project):
    jobs = project.define()
    masters = [project.start() for _ in range(3)]
    for master in masters:
        master.wait_until_idle()
    jobs.noop.using(delay=0.5, queue="unserved").enqueue_many((n,) for n in range(6000))
    wait_for(lambda: project.redis.llen("queue:unserved"))
    masters[0].kill_tree()
    wait_for(lambda: not project.redis.zcard("schedule"))
    assert sorted(job["args"][0] for job in project.queued("unserved")) == list(range(6000))


def test_a_due_entry_that_is_not_a_job_is_buried_and_holds_up_no_other(project):
    jobs = project.define()
    junk = [b"\xff", b"[]", b'{"args":[]}', b'{"class":"a","args":[NaN]}', b'{"class":"a","args":' + b"[" * 100_000]
    project.redis.zadd("schedule", dict.fromkeys(junk[:3], 1))
    project.redis.zadd("retry", dict.fromkeys(junk[3:], 1))
    project.redis.zadd("retry", {'{"class":"jobs.quick","args":["bare"],"queue":null}': 2})
    jobs.quick.using(delay=0.001).enqueue("x" * 2_000_000)
    project.burst()
    assert sorted(map(len, project.values("done"))) == [4, 2_000_000]
    assert sorted(project.redis.zrange("dead", 0, -1)) == sorted(junk)


def test_clocks_that_are_ten_minutes_off_affect_neither_delays_nor_rates_nor_liveness(project, monkeypatch):
    jobs = project.define("""
        true_time = time.time
        if skew := int(os.environ.get("SKEW", 0)):
            time.time = lambda: true_time() + skew

        @app.job(retries=1, backoff=lambda attempt, error: 1)
        def delayed():
            note("delayed", true_time())
            raise ValueError

        @app.job(limits=[Rate(1, per=1)])
        def rated():
            note("rated", true_time())
    """)
    masters = [project.start(workers=2, ttl=4, env={"SKEW": skew}) for skew in ("600", "-600")]
    jobs.gated.enqueue()
    for master in masters:
        master.wait_until_idle()
    enqueued = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: jobs.true_time() + 600)
        jobs.delayed.using(delay=1).enqueue()
        jobs.rated.enqueue_many([()] * 7)
    project.wait_for("delayed", 2)
    project.wait_for("rated", 7)
    first, second = project.values("delayed")
    assert first - enqueued >= 1 and second - first >= 1
    assert all(when - enqueued >= turn for turn, when in zip(itertools.count(), sorted(project.values("rated"))))
    assert len(project.events("start")) == 1  # It has now outlasted the TTL and the grace period.
    assert not any("orphaned" in master.log for master in masters)


def test_no_two_jobs_share_a_score_and_those_for_one_moment_keep_their_order(project):
    jobs = project.define()
    for year in (2090, 9000):
        moment = datetime(year, 1, 1, tzinfo=timezone.utc)
        jobs.noop.using(at=moment).enqueue_many((n,) for n in range(2500))
        for n in range(2500, 2510):
            jobs.noop.using(at=moment).enqueue(n)
        found = project.redis.zrangebyscore("schedule", moment.timestamp(), moment.timestamp() + 1)
        assert [json.loads(text)["args"] for text in found] == [[n] for n in range(2510)]
    jobs.noop.using(delay=60).enqueue_many([()] * 2500)
    scores = [score for _, score in project.redis.zrange("schedule", 0, -1, withscores=True)]
    assert len(set(scores)) == len(scores) == 7520
    assert scores[2499] < time.time() + 60.01
