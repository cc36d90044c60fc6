"""The Python API."""

import json
import random
import time
from collections import Counter

import pytest

from forkfetch import EnqueueError, ForkfetchError, JobFailed
from forkfetch.admin import Admin, Changes, paging
from harness.waiting import wait_for
from tests.support.stock import fill_queue, payload, store

RULES = """
@app.job(unique=Unique(), retries=0, result_ttl=60)
def single(n):
    raise ValueError("no good")

@app.job(unique=Unique(), backoff=lambda *_: 3600)
def flaky(n):
    raise ValueError("not yet")

@app.job(unique=Unique(), limits=[Concurrency(1, name="printer")])
def narrow(n):
    current_job().progress(3, 8)
    note("start", n)
    wait_for_gate()
    note("done", n)

@app.cron("0 3 1 1 *", tz="Europe/Paris")
def yearly():
    pass
"""


def levels(admin):
    return {finding.check: finding.level for finding in admin.doctor()}


def test_a_job_in_every_state_is_seen_and_deleting_it_frees_its_lock(project, admin):
    jobs = project.define(RULES)
    running = jobs.narrow.enqueue(1).jid
    master = project.start("--name", "blue", workers=2)
    project.wait_for("start")
    jids = {
        "waiting": jobs.narrow.enqueue(2).jid,
        "retrying": jobs.flaky.enqueue(1).jid,
        "dead": jobs.single.enqueue(1).jid,
        "scheduled": jobs.single.using(delay=3600).enqueue(2).jid,
        "queued": jobs.single.using(queue="idle").enqueue(3).jid,
    }

    def settled():
        state = admin.status()
        return state.failed == 2 and [run.progress for run in state.running] == [(3, 8)] and admin.crons() and state

    state = wait_for(settled)
    assert (state.scheduled, state.retrying, state.dead, state.locks) == (1, 1, 1, 5)
    assert [(each.name, each.depth, each.waiting) for each in state.queues] == [("default", 0, 1), ("idle", 1, 0)]
    assert state.unserved == ["idle"]
    assert [(each.pid, each.name, each.workers, each.busy) for each in state.masters] == [(master.pid, "blue", 2, 1)]
    assert (state.running[0].job.jid, state.running[0].job.args) == (running, [1])
    assert {job.state: job.jid for job in admin.jobs()} == jids | {"running": running}
    assert {state: admin.page(state).jobs[0].jid for state in jids} == jids
    assert [(each.name, each.size, each.used, each.waiting) for each in admin.limits()] == [
        ("concurrency printer", 1, 1, 1)
    ]
    (cron,) = admin.crons()
    assert (cron.name, time.gmtime(cron.next_at)[1:5]) == ("jobs.yearly", (1, 1, 2, 0))
    dead = admin.job(jids["dead"])
    assert (dead.error_class, dead.error_message, dead.failures) == ("ValueError", "no good", 1)
    assert 'raise ValueError("no good")' in dead.traceback

    assert admin.delete(admin.jobs()) == Changes(5, {"already running": 1})
    assert [lock.jid for lock in admin.locks()] == [running]
    assert [each.waiting for each in admin.status().queues] == [0, 0]
    with pytest.raises(JobFailed, match="deleted"):
        jobs.app.handle(jids["queued"]).result(timeout=5)
    project.open_gate()
    assert master.stop() == 0
    assert project.values("done") == [1]
    assert project.redis.keys("forkfetch:unique*") == []


def test_clearing_a_queue_frees_its_locks_and_no_others(project, admin):
    jobs = project.define(RULES)
    jobs.flaky.enqueue_many((n,) for n in range(2500))
    kept = jobs.flaky.using(queue="other").enqueue("kept").jid
    steps = []
    assert admin.delete(admin.jobs("queued", queue="default"), progress=steps.append) == Changes(2500, {})
    assert sum(steps) == 2500 and len(steps) > 1
    assert project.queued() == []
    assert [lock.jid for lock in admin.locks()] == [kept]
    assert len(project.redis.keys("forkfetch:unique:*")) == 1
    assert not jobs.flaky.enqueue(7).duplicate


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_deleting_some_of_a_queue_keeps_the_rest_in_order(project, admin, share):
    dice = random.Random(share)
    texts = [payload("doomed" if dice.random() < share else "kept", n) for n in range(3000)]
    fill_queue(project.redis, texts)
    doomed = admin.jobs("queued", name="doomed")
    project.redis.rpop("queue:default", 1000)  # As workers would, meanwhile.
    left = Counter(json.loads(text)["class"] for text in texts[1000:])
    assert admin.delete(doomed) == Changes(left["doomed"], {"no longer there": len(doomed) - left["doomed"]})
    assert project.queued() == [job for job in map(json.loads, texts[1000:]) if job["class"] == "kept"]


def test_clearing_a_queue_under_a_working_master_runs_or_deletes_each_job_but_never_both(project, admin):
    jobs = project.define("""
        @app.job(unique=Unique(), result_ttl=600)
        def brief(n):
            note("done", current_job().jid)
            time.sleep(0.005)
    """)
    jobs.brief.enqueue_many((n,) for n in range(2000))
    listed = admin.jobs("queued")
    master = project.start(workers=2)
    project.wait_for("done", 30)
    changes = admin.delete(listed)
    project.wait_for("done", 2000 - changes.done)
    assert master.stop() == 0
    cancelled = [job.jid for job in listed if jobs.app.handle(job.jid).status() == "cancelled"]
    assert sorted(cancelled + project.values("done")) == sorted(job.jid for job in listed)
    assert changes == Changes(len(cancelled), {"no longer there": 2000 - len(cancelled)}) and cancelled
    assert project.leftovers() == []


def test_replay_from_the_dead_set_keeps_arguments_byte_for_byte(project, admin):
    project.define("""
        @app.job(retries=0)
        def once(*args, **kwargs):
            note("ran", repr((args, kwargs)))
            raise ValueError
    """)
    args = '[9223372036854775807, 1000000000000000000000000000000,0.10,1E2,[ ],{},null,"😀\\u00e9\\/"]'.encode()
    kept = [b'"args":' + args, b'"kwargs":{"b": -0.0,"a":[]}', b'"unknown":{"x":1.50}']
    fill_queue(project.redis, [b'{"class":"jobs.once","jid":"j1",' + b",".join(kept) + b"}"])
    project.burst()
    assert admin.retry(admin.jobs("dead")) == Changes(1, {})
    replayed = project.redis.lindex("queue:default", 0)
    assert [part for part in kept if part not in replayed] == []
    project.burst()
    given = ((2**63 - 1, 10**30, 0.1, 100.0, [], {}, None, "😀é/"), {"b": -0.0, "a": []})
    assert project.values("ran") == [repr(given)] * 2
    assert [job.failures for job in admin.jobs()] == [2]


def test_a_retry_takes_the_lock_again_and_lets_no_duplicate_in(project, admin):
    jobs = project.define(RULES)
    first = jobs.single.enqueue(1)
    project.burst()
    dead = admin.jobs("dead")
    second = jobs.single.enqueue(1)
    assert admin.retry(dead) == Changes(0, {"another job holds its unique lock": 1})
    admin.delete([admin.job(second.jid)])
    assert admin.retry(dead) == Changes(1, {})
    assert admin.retry(dead) == Changes(0, {"no longer there": 1})
    assert (first.status(), jobs.single.enqueue(1).jid) == ("queued", first.jid)


def test_retry_queues_the_earliest_first_and_forgives_a_dead_jobs_crashes(project, admin):
    for n in (2, 0, 1):
        store(project.redis, "dead", "a", n, at=1000 + n, crashes=3, queue="mail")
    store(project.redis, "retry", "b")
    store(project.redis, "schedule", "c")
    project.redis.zadd("dead", {b"\xff not JSON": 5})
    project.push("d")
    assert admin.retry(admin.jobs()) == Changes(5, {"already queued": 1, "not readable as a job": 1})
    assert [(job["args"], "crashes" in job) for job in project.queued("mail")] == [([n], False) for n in range(3)]
    assert sorted(job["class"] for job in project.queued()) == ["b", "c", "d"]
    (junk,) = admin.jobs("dead")
    assert (junk.name, junk.raw) == ("(unreadable)", b"\xff not JSON")
    assert admin.delete([admin.job(junk.jid)]).done == 1


def test_filters_ignore_case_and_how_json_was_escaped(project, admin):
    failure = {"error_class": "OSError", "error_message": 'said "no" at C:\\tmp', "kwargs": {"to": 7}}
    jid = store(project.redis, "dead", "Shop::Mail", "Zoë", queue="mail", **failure)
    store(project.redis, "dead", "Shop::Mailer", "Zoe")
    for filters in (
        {"name": " shop::MAIL "},
        {"queue": "mail"},
        {"search": "ZOË"},
        {"search": "OSError: said"},
        {"search": '"Zoë", to=7'},
        {"search": '"no" at c:\\tmp'},
        {"jids": [f" {jid.upper()} "]},
        {"jids": [jid, "another"]},
    ):
        assert [job.jid for job in admin.jobs(**filters)] == [jid], filters
    assert admin.jobs(jids=[]) == admin.jobs(search="%a.*") == []
    with pytest.raises(ValueError, match="empty"):
        admin.jobs("dead", search=" ")
    with pytest.raises(ValueError, match="state must be one of"):
        admin.jobs("failed")


@pytest.mark.parametrize("patience", [0, 30])
@pytest.mark.long
def test_pages_give_each_match_once_in_order_even_when_a_search_is_cut_short(project, admin, monkeypatch, patience):
    monkeypatch.setattr(paging, "LONGEST_SEARCH", patience)
    for queue, numbers in (("a", range(1500)), ("b", range(1500, 2600))):
        fill_queue(project.redis, [payload("rare" if n % 97 == 0 else "common", n) for n in numbers], queue)
    for name, limit, expected in ((None, 700, range(2600)), ("rare", 4, range(0, 2600, 97))):
        seen, offset = [], 0
        while offset is not None:
            page = admin.page("queued", name=name, offset=offset, limit=limit)
            assert page.total == 2600 and len(page.jobs) <= limit
            seen, offset = seen + [job.args[0] for job in page.jobs], page.next
        assert seen == list(expected)


def test_keyword_arguments_with_markup_are_stored_without_it_and_read_back_with_it(admin):
    admin.enqueue_lines(['{"name": "a", "kwargs": {"html": "<b>"}, "meta": {"by": "<i>"}}'])
    (job,) = admin.jobs(search="<B>")
    assert job.kwargs == {"html": "<b>"} and b"<" not in job.raw


def test_a_pause_holds_for_every_master_and_only_that_queue(project, admin):
    jobs = project.define()
    for master in [project.start("--queues", "default,other") for _ in range(2)]:
        master.wait_until_idle()
    assert (admin.pause("default"), admin.pause(" default ")) == (True, False)
    jobs.quick.enqueue("held")
    for n in range(4):  # In strict order, each of these fetches looks at the paused queue first.
        jobs.quick.using(queue="other").enqueue(n)
        project.wait_for("done", n + 1)
    assert len(project.queued()) == 1
    assert levels(admin)["pauses"] == "warning"
    assert (admin.resume("default"), admin.resume("default")) == (True, False)
    assert project.wait_for("done", 5)[-1]["value"] == "held"


def test_releasing_a_lock_spares_one_that_another_job_has_taken_since(project, admin):
    jobs = project.define(RULES)
    jobs.flaky.enqueue_many((n,) for n in range(450))
    listed = list(admin.locks())
    assert admin.release_locks(listed) == 450
    newer = jobs.flaky.enqueue(0)
    assert admin.release_locks(listed) == 0
    assert [(lock.jid, lock.name, lock.type) for lock in admin.locks()] == [(newer.jid, "jobs.flaky", "until_executed")]


def test_a_full_redis_can_still_be_repaired(project, admin):
    store(project.redis, "dead")
    store(project.redis, "retry")
    project.redis.config_set("maxmemory", 1)
    assert levels(admin)["memory"] == "problem"
    assert admin.pause("default")
    assert admin.retry(admin.jobs()).done == 2
    assert admin.delete(admin.jobs()).done == 2
    with pytest.raises(EnqueueError, match="full"):
        admin.enqueue_lines(['{"name": "a"}'])


def test_the_doctor_reads_the_servers_settings(project, admin):
    found = levels(admin)
    assert [found[check] for check in ("version", "eviction", "persistence", "queues")] == ["ok", "ok", "warning", "ok"]
    project.redis.config_set("maxmemory-policy", "allkeys-lru")
    project.redis.config_set("appendonly", "yes")
    project.push(queue="forgotten")
    found = levels(admin)
    assert [found[check] for check in ("eviction", "persistence", "queues")] == ["problem", "ok", "problem"]
    project.redis.execute_command("ACL", "SETUSER", "default", "-info")
    assert levels(admin)["version"] == "warning"


def test_orphaned_lists_are_requeued_in_front_and_a_live_masters_are_not(project, admin):
    jobs = project.define()
    jobs.gated.enqueue()
    project.start()
    project.wait_for("start")
    assert levels(admin)["orphans"] == "ok"
    project.push("later", queue="a:b")
    project.redis.lpush("forkfetch:working:gone:1:x:0.1:a:b", *(payload(name, queue="a:b") for name in "12"), "junk")
    assert levels(admin)["orphans"] == "problem"
    assert admin.requeue_orphans() == 3
    assert [job["class"] for job in project.queued("a:b")] == ["1", "2", "later"]
    assert project.redis.zrange("dead", 0, -1) == [b"junk"]
    assert [job["class"] for job in project.working()] == ["jobs.gated"]


def test_a_killed_master_shows_as_silent_and_serves_nothing(project, admin):
    project.define()
    project.start(ttl=1).wait_until_idle().kill_tree()
    project.push()
    wait_for(lambda: admin.status().masters[0].state == "silent")
    assert admin.status().unserved == ["default"]
    assert levels(admin)["masters"] == "warning"


@pytest.mark.single_server
def test_it_connects_at_first_use_and_never_shows_the_password(server):
    server.kill()
    with Admin(server.url.replace("//", "//:s3cret@")) as admin, pytest.raises(ForkfetchError) as raised:
        admin.status()
    assert "cannot be reached" in str(raised.value) and "s3cret" not in str(raised.value)
