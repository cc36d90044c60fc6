"""However a member ends, its batch ends with the right callback, once, and on_finish hears of it."""

import time

import pytest

from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.support.state import record_states
from tests.workflows.conftest import HOOK, SOURCE, callbacks, labels, stop_when_drained

MEMBERS = """
@app.job(retries=1, backoff=lambda *_: 0)
def spent():
    raise ValueError("no")

@app.job
def poison():
    signal.raise_signal(signal.SIGSEGV)

@app.job(timeout=0.05, retries=0)
async def slow():
    await asyncio.sleep(60)

@app.job(retries=0)
def typed(number: int):
    pass

def unique(name, *args, **options):
    return app.job(name=name, unique=Unique(*args, **options))(lambda: None)

logged, rejected = unique("logged"), unique("rejected", on_conflict="reject")
raising, replacing = unique("raising", on_conflict="raise"), unique("replacing", on_conflict="replace")
"""

ALONE = "--max-crashes", 1, "--reaper-interval", 0.1


def by_itself(name):
    return lambda project, jobs: [getattr(jobs, name).bind()], None


def twice(name):
    return lambda project, jobs: [getattr(jobs, name).bind()] * 2, None


def then(action, **options):
    return lambda project, jobs: [jobs.quick.using(jid="member", **options).bind()], action


def delete(project, jobs):
    with Admin(project.url) as admin:
        assert admin.delete(admin.jobs(jids=["member"])).done == 1


def spoil(project, jobs):
    text = project.redis.lindex("queue:default", 0)
    project.redis.lset("queue:default", 0, text.replace(b"jobs.quick", b"jobs.gone").replace(b":true", b":false"))


# What to enqueue and then do; the counts of succeeded, failed and skipped; what on_finish hears.
WAYS = {
    "success": (*by_itself("noop"), [1, 0, 0], ["succeeded"]),
    "retries spent": (*by_itself("spent"), [0, 1, 0], ["dead"]),
    "poison": (*by_itself("poison"), [0, 1, 0], ["dead"]),
    "timeout": (*by_itself("slow"), [0, 1, 0], ["dead"]),
    "discard": (*by_itself("discard"), [0, 0, 1], ["cancelled"]),
    "duplicate": (*twice("logged"), [1, 0, 1], ["succeeded"]),
    "duplicate that is rejected": (*twice("rejected"), [1, 0, 1], ["succeeded"]),
    "duplicate that would raise": (*twice("raising"), [1, 0, 1], ["succeeded"]),
    "replaced": (*twice("replacing"), [1, 0, 1], ["cancelled", "succeeded"]),
    "duplicate jid": (lambda _, jobs: [jobs.noop.using(jid="a").bind()] * 2, None, [1, 0, 1], ["succeeded"]),
    "cancel": (*then(lambda _, jobs: jobs.app.handle("member").cancel()), [0, 1, 0], ["cancelled"]),
    "delete": (*then(delete), [0, 1, 0], ["cancelled"]),
    "delete when scheduled": (*then(delete, delay=600), [0, 1, 0], ["cancelled"]),
    "unknown to the worker": (*then(spoil), [0, 1, 0], ["dead"]),
    "queue deleted": (*then(lambda project, _: project.redis.delete("queue:default")), [0, 1, 0], ["cancelled"]),
    "schedule deleted": (
        *then(lambda project, _: project.redis.delete("schedule"), delay=600),
        [0, 1, 0],
        ["cancelled"],
    ),
}


AMONG_MANY = [
    pytest.param(way, ("--threads", 2, "--coroutines", 2), marks=pytest.mark.long, id=f"{way}, among many")
    for way in ("success", "retries spent", "poison", "timeout", "discard")
]


@pytest.mark.parametrize(("way", "flags"), [*(pytest.param(way, (), id=way) for way in WAYS), *AMONG_MANY])
@pytest.mark.long
def test_the_batch_ends_once_with_the_right_callback(project, way, flags):
    calls, action, counts, outcomes = WAYS[way]
    jobs = project.define(SOURCE + HOOK + MEMBERS)
    jobs.app.batch(calls(project, jobs), **callbacks(jobs))
    if action:
        action(project, jobs)
    master = project.start(*ALONE, *flags)
    wait_for(lambda: ["report", "succeeded"] in project.values("finish"), "the callback to end")
    project.wait_for("finish", len(outcomes) + 1)
    stop_when_drained(project, master)
    [callback] = project.values("callback")
    assert (callback["label"], callback["counts"][1:]) == ("on_failure" if counts[1] else "then", counts)
    assert sorted(outcome for name, outcome in project.values("finish") if name != "report") == outcomes
    assert record_states(project) == {job["jid"]: "dead" for job in project.stored("dead")}
    assert project.leftovers() == []


def test_dead_members_that_are_retried_or_dropped_by_the_cap_fire_nothing_again(project):
    jobs = project.define(SOURCE + HOOK, options="max_dead=2")
    batch = jobs.app.batch([jobs.fail.bind()] * 5, **callbacks(jobs))
    master = project.start()
    project.wait_for("finish", 6)
    wait_for(lambda: project.redis.zcard("dead") == project.redis.hlen("forkfetch:records") == 2, "the cap")
    with Admin(project.url) as admin:
        assert admin.retry(admin.jobs("dead")).done == 2
        project.wait_for("finish", 8)
        assert admin.delete(admin.jobs("dead")).done == 2
    stop_when_drained(project, master)
    assert labels(project) == ["on_failure"]
    assert (batch.status().failed, len(project.values("finish"))) == (5, 8)
    assert project.leftovers() == []


def test_what_a_member_adds_when_it_is_retried_by_hand_runs_by_itself(project):
    source = """
@app.job(retries=0)
def adds():
    current_job().batch.add([quick.bind("added")])
    current_job().batch.add([quick.bind("inner")], then=quick.bind("inner's callback"))
    assert current_job().attempt == 2
"""
    jobs = project.define(SOURCE + source)
    batch = jobs.app.batch([jobs.adds.bind()], **callbacks(jobs))
    project.burst()
    with Admin(project.url) as admin:
        admin.retry(admin.jobs("dead"))
    project.burst()
    assert project.values("done") == ["added", "inner", "inner's callback"]
    assert (labels(project), batch.status().total, project.leftovers()) == (["on_failure"], 1, [])


@pytest.mark.parametrize("reaper", ["python", "lua"])
def test_the_reaper_ends_no_member_that_is_somewhere(project, reaper):
    source = "limited = app.job(name='limited', limits=[Concurrency(1)])(lambda: wait_for_gate())"
    jobs = project.define(SOURCE + source)
    odd = jobs.noop.using(jid='odd \\"jid" ü', queue="unserved").bind({"jid": "lost"})
    calls = [jobs.limited.bind(), jobs.limited.bind(), jobs.noop.using(delay=600).bind(), odd]
    batch = jobs.app.batch([*calls, jobs.noop.using(queue="doomed").bind()], **callbacks(jobs))
    master = project.start("--reaper", reaper, "--reaper-interval", 0.05, "--queues", "default", workers=2)
    wait_for(lambda: project.redis.keys("forkfetch:waiting:*"), "a member to wait")
    project.redis.delete("queue:doomed")
    master.wait_for_log("something other than forkfetch took it")
    assert (batch.status().pending, batch.status().failed) == (4, 1)


@pytest.mark.parametrize("reaper", ["python", "lua"])
def test_the_reaper_tells_a_batch_of_members_that_another_program_buried_or_deleted(project, reaper):
    jobs = project.define(SOURCE)
    calls = [jobs.square.using(jid=jid).bind(3) for jid in ("deleted", "buried", "left alone")]
    jobs.app.batch(calls, id="a/b ü%", **callbacks(jobs))
    _, buried = project.redis.rpop("queue:default", 2)
    project.redis.zadd("dead", {buried: time.time()})
    project.start("--reaper", reaper)
    [callback] = project.wait_for("callback")
    assert callback["value"] == {"label": "on_failure", "state": "failed", "counts": [3, 1, 2, 0], "results": [9]}
    assert [jobs.app.handle(jid).status() for jid in ("deleted", "buried")] == ["cancelled", "dead"]
    assert record_states(project)["buried"] == "dead"


def test_cancelling_ends_a_batch_whose_member_has_lost_its_record(project):
    jobs = project.define(SOURCE)
    batch = jobs.app.batch([jobs.noop.bind()], **callbacks(jobs))
    project.redis.delete("queue:default", "forkfetch:records")
    assert batch.cancel()
    assert (batch.status().state, [job["args"] for job in project.queued()]) == ("cancelled", [["on_failure"]])


def test_a_callback_that_is_a_duplicate_is_logged(project):
    jobs = project.define()
    original = jobs.noop.using(jid="taken", delay=600).enqueue()
    batch = jobs.app.batch([jobs.noop.bind()], then=jobs.quick.using(jid="taken").bind())
    assert "was not enqueued as a batch's callback: it is a duplicate of jid=taken" in project.burst().log
    assert project.redis.ttl(f"forkfetch:batch:{batch.id}") == -1  # Until the job that kept it out has ended.
    assert original.cancel()
    assert project.redis.ttl(f"forkfetch:batch:{batch.id}") > 0


@pytest.mark.parametrize("ending", ["failure", "cancel"])
def test_a_callback_that_cannot_be_enqueued_is_buried_and_calls_the_hooks(project, ending):
    jobs = project.define(SOURCE + MEMBERS + HOOK)
    jobs.logged.enqueue()
    [lock] = project.redis.keys("forkfetch:unique:*")
    project.burst()
    project.redis.rpush(lock, "another program's")
    jobs.app.batch([jobs.fail.using(jid="member").bind()], on_failure=jobs.logged.bind())
    if ending == "cancel":
        with Admin(project.url) as admin:
            assert admin.cancel("member")
    project.burst()
    assert project.values("finish").count(["logged", "dead"]) == 1
