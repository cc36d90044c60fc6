"""What one release left in Redis, the other finishes. The second direction is a rollback."""

import pytest

from harness.waiting import wait_for
from tests.support.state import locks, make_due, waiting
from tests.upgrading.conftest import assert_nothing_is_left

JOBS = """
    from decimal import Decimal

    ALL = dict(unique=Unique(key="label"), result_ttl=600, backoff=lambda *_: 600, retries=1)

    def work(label: str, amount: Decimal = Decimal(1)) -> Decimal:
        if label in ("retrying", "dead") and not (HERE / "gate-open").exists():
            raise Retry(0) if label == "dead" and current_job().attempt == 1 else ValueError(label)
        (gated if label in ("running", "waiting") else quick)(label)
        return 2 * amount

    free = app.job(work, name="free", **ALL)
    limited = app.job(work, name="limited", limits=[Concurrency(1), Rate(100, per=1)], **ALL)
"""


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_job_in_each_place_with_its_lock_permit_and_result(project, both, ending):
    before, after = both
    project.define(JOBS)
    master = before.start("--shutdown-timeout", 0, "--queues", "default", workers=2)
    jids = before.evaluate("""{
        **{label: free.enqueue(label, amount=Decimal("1.5")).jid for label in ("succeeded", "retrying", "dead")},
        "scheduled": free.using(delay=600).enqueue("scheduled").jid,
        "queued": free.using(queue="later", meta={"markup": "<b>"}).enqueue("queued").jid,
        "running": limited.enqueue("running").jid,
    }""")
    project.wait_for("start")
    jids["waiting"] = before.evaluate("limited.enqueue('waiting').jid")
    wait_for(lambda: waiting(project) and project.stored("dead") and len(project.stored("retry")) == 1)
    statuses = f"{{label: app.handle(jid).status() for label, jid in {jids}.items()}}"
    assert after.evaluate(statuses) == {label: label for label in jids} | {"waiting": "queued"}
    master.stop() if ending == "stopped" else master.kill_tree()

    unfinished = {label: jid for label, jid in jids.items() if label not in ("succeeded", "dead")}
    assert sorted(locks(project)) == sorted(unfinished.values())
    again = "(limited if label in ('running', 'waiting') else free).enqueue(label).jid"
    assert after.evaluate(f"{{label: {again} for label in {list(unfinished)}}}") == unfinished
    assert "ValueError: dead" in after.ctl("jobs", jids["dead"])[0]["traceback"]

    project.open_gate()
    assert after.ctl("retry", jids["dead"])["done"] == 1
    for key in ("schedule", "retry"):
        make_due(project, key)
    after.burst("--queues", "default,later", workers=2)
    assert sorted(project.values("done")) == sorted(jids)
    results = f"{{label: str(app.handle(jid).result(0)) for label, jid in {jids}.items()}}"
    expected = dict.fromkeys(jids, "2") | dict.fromkeys(("succeeded", "retrying", "dead"), "3.0")
    assert after.evaluate(results) == before.evaluate(results) == expected
    wait_for(lambda: project.leftovers() in ([], ["forkfetch:index"]), "the rate's permits to lapse")
    assert_nothing_is_left(project)
    assert project.stored("dead") == project.stored("retry") == project.stored("schedule") == []


def test_a_lock_that_allows_replacing_knows_where_its_job_is(project, both):
    before, after = both
    project.define("""
        @app.job(unique=Unique(key="key", on_conflict="replace"), result_ttl=600)
        def latest(key, version):
            quick(version)
    """)
    first = before.evaluate("latest.using(delay=600).enqueue(1, 'first').jid")
    after.evaluate("latest.enqueue(1, 'second').jid")
    before.evaluate("latest.enqueue(1, 'third').jid")
    after.burst()
    assert (project.values("done"), project.stored("schedule")) == (["third"], [])
    assert after.evaluate(f"app.handle({first!r}).status()") == "cancelled"
    assert_nothing_is_left(project)


def test_a_spent_rate_a_pause_and_a_count_of_crashes_carry_over(project, both):
    before, after = both
    project.define("""
        hourly = app.job(lambda tenant: quick(tenant), name="hourly", limits=[Rate(1, per=3600, key="tenant")])
        poison = app.job(lambda: note("poison") or os._exit(1), name="poison")
    """)
    before.evaluate("[hourly.enqueue('a').jid, poison.enqueue().jid, quick.using(queue='held').enqueue('held').jid]")
    before.ctl("pause", "held")
    master = before.start("--queues", "default,held")
    project.wait_for_stored("schedule")
    assert master.stop() == 0

    after.evaluate("hourly.enqueue_many([('a',), ('b',)])")
    after.start("--queues", "default,held")
    assert [job["crashes"] for job in project.wait_for_stored("dead")] == [3]
    wait_for(lambda: waiting(project) == 1 and len(project.events("done")) == 2)
    assert (project.values("done"), len(project.events("poison"))) == (["a", "b"], 3)


def test_a_waiter_is_judged_anew_when_the_next_release_drops_its_limit(project, both):
    before, after = both
    project.define("hourly = app.job(quick, name='hourly', limits=[Rate(1, per=3600)])")
    before.evaluate("hourly.enqueue_many([(1,), (2,)])")
    master = before.start(ttl=1)
    wait_for(lambda: waiting(project) == 1)
    assert master.stop() == 0
    project.define("hourly = app.job(quick, name='hourly')")
    after.start(ttl=1)
    project.wait_for("done", 2)


def test_cron_goes_on_from_the_last_tick_with_none_missed_or_repeated(project, both):
    project.define("app.cron('* * * * * *', name='tick', queue='ticks')(lambda: None)")

    def after_some_ticks(version):
        count = project.redis.llen("queue:ticks")
        master = version.start("--queues", "default")
        wait_for(lambda: project.redis.llen("queue:ticks") >= count + 2, "two ticks")
        assert master.stop() == 0
        [claimed] = project.redis.hvals("forkfetch:cron")
        return int(claimed) - project.redis.llen("queue:ticks")

    assert after_some_ticks(both[0]) == after_some_ticks(both[1])
