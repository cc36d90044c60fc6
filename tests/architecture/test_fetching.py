"""The size of fetches, queue order and waking."""

import json
import time

import pytest

from harness.fleet import title
from harness.proxy import Proxy
from harness.waiting import wait_for


def test_jobs_are_stored_in_sidekiqs_format(project):
    jobs = project.define()
    handle = jobs.gated.using(queue="mail").enqueue("é", gate="x")
    [job] = project.queued("mail")
    assert abs(job.pop("created_at") - time.time()) < 30
    assert isinstance(job.pop("enqueued_at"), float)
    assert job == {
        "class": "jobs.gated",
        "args": ["é"],
        "kwargs": {"gate": "x"},
        "queue": "mail",
        "jid": handle.jid,
        "retry": True,
    }
    assert len(bytes.fromhex(handle.jid)) == 12
    assert project.redis.smembers("queues") == {b"mail"}


@pytest.mark.alone
def test_short_jobs_do_not_wait_behind_a_slow_one(project):
    jobs = project.define("""
        @app.job
        def brief(n):
            time.sleep(0.01)
            note("done", n)
    """)
    jobs.noop.enqueue_many(() for _ in range(20_000))
    jobs.gated.enqueue()
    jobs.brief.enqueue_many((n,) for n in range(20))
    project.start(workers=2)
    started = project.wait_for("start")[0]["time"]
    assert project.wait_for("done", 20)[-1]["time"] - started < 1
    # The jobs done before it are acknowledged too.
    wait_for(lambda: [job["class"] for job in project.working()] == ["jobs.gated"])
    assert sorted(project.values("done")) == list(range(20))


def fetches(project):
    """Each exchange checks once that its worker is not fenced out."""
    return project.redis.info("commandstats")["cmdstat_sismember"]["calls"]


@pytest.mark.alone
@pytest.mark.single_server
def test_short_jobs_are_fetched_together_only_from_a_redis_that_is_far(project):
    jobs = project.define("""
        @app.job
        def brief():
            time.sleep(0.006)
    """)
    counts = []
    with Proxy(project.server.port) as proxy:
        proxy.latency = 0.005
        for url in (project.url, proxy.url):
            jobs.brief.enqueue_many(() for _ in range(200))
            project.redis.config_resetstat()
            project.burst("--redis-url", url)
            counts.append(fetches(project))
    assert counts[0] > 180 and counts[1] < 120


def test_very_short_jobs_are_fetched_together_unless_prefetch_is_1(project):
    jobs = project.define()
    jobs.noop.enqueue_many(() for _ in range(5000))
    project.burst()
    assert fetches(project) < 500
    jobs.noop.enqueue_many(() for _ in range(1000))
    project.redis.config_resetstat()
    project.burst("--prefetch", 1)
    assert fetches(project) > 1000
    assert int(project.redis.get("stat:processed")) == 6000


def test_jobs_of_ordinary_length_are_fetched_one_at_a_time(project):
    jobs = project.define("nap = app.job(name='nap')(lambda: time.sleep(0.006))")
    jobs.nap.enqueue_many(() for _ in range(30))
    project.burst()
    assert fetches(project) > 30


def test_strict_order(project):
    jobs = project.define()
    for queue in ("low", "high", "unserved"):
        jobs.quick.using(queue=queue).enqueue_many([(queue,)] * 50)
    project.burst("--queues", " high, low ,")
    assert project.values("done") == ["high"] * 50 + ["low"] * 50


def test_weights(project):
    jobs = project.define()
    for queue in "ab":
        jobs.quick.using(queue=queue).enqueue_many([(queue,)] * 2000)
    project.burst("--queues", "a=3,b=1", "--prefetch", 1)
    assert 0.68 < project.values("done")[:2000].count("a") / 2000 < 0.82


def test_every_declared_queue_is_served_by_default(project):
    jobs = project.define("mail = app.job(name='mail', queue='mail')(lambda: note('done', 'mail'))")
    jobs.mail.enqueue()
    jobs.quick.enqueue("default")
    master = project.burst()
    assert sorted(project.values("done")) == ["default", "mail"]
    assert "default=1, mail=1" in master.log


def test_one_push_of_many_wakes_every_idle_worker(project):
    jobs = project.define()
    master = project.start("--queues", "a,b,default", workers=4).wait_until_idle(4)
    jobs.gated.enqueue_many(() for _ in range(4))
    assert len({event["pid"] for event in project.wait_for("start", 4)}) == 4
    assert sorted(map(title, master.descendants())) == [
        "forkfetch: housekeeper [running]",
        "forkfetch: keeper [waiting]",
        *(f"forkfetch: worker {n} [busy]" for n in range(4)),
    ]


def test_a_paused_queue_is_left_alone_until_it_is_resumed(project):
    jobs = project.define()
    project.redis.sadd("forkfetch:paused", "a")
    jobs.quick.using(queue="a").enqueue("a")
    jobs.quick.using(queue="b").enqueue("b")
    project.start("--queues", "a,b").wait_until_idle()
    assert project.values("done") == ["b"]
    project.redis.delete("forkfetch:paused")
    project.wait_for("done", 2)


def test_a_failed_job_comes_back_through_retry_and_ends_in_dead(project):
    jobs = project.define("""
        @app.job(retries=2, backoff=lambda attempt, error: 0.05)
        def flaky():
            note("attempt", current_job().attempt)
            raise ValueError("boom")
    """)
    master = project.start()
    handle = jobs.flaky.enqueue()
    [dead] = project.wait_for_stored("dead")
    assert project.values("attempt") == [1, 2, 3]
    assert (dead["jid"], dead["retry_count"], dead["error_message"]) == (handle.jid, 2, "boom")
    master.wait_for_log(f"jobs.flaky jid={handle.jid}: attempt 3 failed")


def test_jobs_are_logged_only_at_debug(project):
    jobs = project.define()
    assert jobs.quick.enqueue().jid not in project.burst().log
    jid = jobs.quick.enqueue().jid
    lines = map(json.loads, project.burst("--log-level", "DEBUG", "--log-format", "json").log.splitlines())
    assert [line["job"] for line in lines if line.get("jid") == jid] == ["jobs.quick"] * 2
