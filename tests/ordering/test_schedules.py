"""Intervals, and schedules that are set at run time."""

import json
import time
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest

from forkfetch import App, ForkfetchError
from forkfetch.api.schedules import Interval
from harness.waiting import wait_for
from tests.support.state import schedule_in_code

SOURCE = """
    from decimal import Decimal

    @app.job(fair_by="tenant", queue="sync")
    def sync(tenant: str, amount: Decimal = Decimal(0)):
        note("sync", [tenant, repr(amount), current_job().meta])
"""


def ticks(admin, name):
    """The times of the ticks in a queue that nothing serves. An expiry counts from its tick."""
    return sorted(round(job.expires_at - 600, 3) for job in admin.jobs("queued", name=name))


def pretend_it_last_fired(project, name, seconds_ago):
    project.redis.hset(f"forkfetch:schedule:{name}", "last", time.time() - seconds_ago)
    project.redis.zadd("forkfetch:schedules", {name: 0})


@pytest.mark.long
def test_each_tick_is_enqueued_once_however_many_masters_run(project, admin):
    jobs = project.define("""
        declared = app.every(0.05, name="declared", queue="unserved", expires=600)(lambda: None)
        dynamic = app.job(name="dynamic", queue="unserved", expires=600)(lambda: None)
    """)
    jobs.app.schedule("dynamic", jobs.dynamic.bind(), every=timedelta(milliseconds=50))
    masters = [project.start("--queues", "spare") for _ in range(3)]
    wait_for(lambda: project.redis.hlen("forkfetch:registry") == 3)
    count = len(ticks(admin, "declared"))
    wait_for(lambda: len(ticks(admin, "declared")) > count + 15, "ticks")
    assert [master.stop() for master in masters] == [0] * 3
    for name in ("declared", "dynamic"):
        assert {round(later - earlier, 3) for earlier, later in pairwise(ticks(admin, name))} == {0.05}


def test_a_schedule_is_set_replaced_and_removed_while_masters_run(project):
    jobs = project.define(SOURCE + """
    @app.on_enqueue
    def stamp(job):
        job.meta["hook"] = job.jid
    """)  # fmt: skip
    master = project.start("--queues", "sync")
    master.wait_until_idle()
    jobs.app.schedule("s", jobs.sync.using(meta={"by": "me"}).bind("first", amount=jobs.Decimal("1.10")), every=0.05)
    first, second = (each["value"] for each in project.wait_for("sync", 2)[:2])
    assert (first[:2], first[2]["by"]) == (["first", "Decimal('1.10')"], "me")
    assert first[2]["hook"] != second[2]["hook"]
    jobs.app.schedule(" s ", jobs.sync.bind("second"), cron="* * * * * *")
    wait_for(lambda: project.values("sync")[-1][0] == "second", "the new call")
    assert (jobs.app.unschedule("s"), jobs.app.unschedule("s")) == (True, False)
    assert master.stop() == 0
    project.burst("--queues", "sync")
    assert project.leftovers() == project.redis.keys("forkfetch:schedule*") == []


def test_setting_it_again_keeps_its_next_tick_unless_its_timing_changes(project, admin):
    jobs = project.define(SOURCE)
    due = []
    for tenant, every in (("a", 600), ("b", 600), ("b", 3600)):
        jobs.app.schedule("s", jobs.sync.bind(tenant), every=every)
        due.append(admin.schedule("s").next_at)
        assert admin.schedule("s").job.args == [tenant]
    assert due[0] == due[1] == pytest.approx(time.time() + 600, abs=30)
    assert due[2] == pytest.approx(time.time() + 3600, abs=30)


@pytest.mark.long
def test_of_the_ticks_missed_while_everything_was_down_only_the_latest_fires(project, admin):
    jobs = project.define(SOURCE)
    jobs.app.schedule("every", jobs.sync.bind("every"), every=600)
    jobs.app.schedule("cron", jobs.sync.bind("cron"), cron="0 3 1 1 *", tz="Europe/Paris")
    pretend_it_last_fired(project, "every", 6100)
    pretend_it_last_fired(project, "cron", 3 * 366 * 86400)
    master = project.start("--queues", "sync")
    project.wait_for("sync", 2)
    assert master.stop() == 0
    assert (sorted(each[0] for each in project.values("sync")), admin.jobs()) == (["cron", "every"], [])
    assert admin.schedule("every").next_at == pytest.approx(time.time() + 500, abs=30)


def test_one_run_catches_up_with_a_short_interval(project, admin):
    jobs = project.define("poll = app.job(name='poll', queue='unserved', expires=600)(lambda: None)")
    jobs.app.schedule("poll", jobs.poll.bind(), every=2)
    pretend_it_last_fired(project, "poll", 16)
    missed_until = time.time() + 0.01
    project.start("--queues", "spare")
    wait_for(lambda: ticks(admin, "poll"), "it to catch up")
    assert len([tick for tick in ticks(admin, "poll") if tick <= missed_until]) <= 1


def test_ticks_all_fire_unless_one_was_missed():
    assert Interval(25).due(1000, 1110) == [1100]
    assert Interval(2).due(1000, 1016.5) == [1016]
    assert Interval(0.1).due(1000.1, 1000.4) == [1000.2, 1000.3, 1000.4]
    assert Interval(600).due(1000, 1599.9) == []


@pytest.mark.long
def test_ticks_follow_todays_code_and_a_master_without_the_job_uses_what_was_stored(project, admin):
    jobs = project.define(SOURCE)
    jobs.app.schedule("s", jobs.sync.using(priority=3).bind("a"), every=600)
    for count, source in enumerate([SOURCE.replace('queue="sync"', 'queue="moved"'), ""], 1):
        project.define(source)
        pretend_it_last_fired(project, "s", 600)
        master = project.start("--queues", "spare")
        wait_for(lambda count=count: len(admin.jobs("queued")) == count, "its tick")
        assert master.stop() == 0
    found = admin.jobs("queued")
    assert {(job.queue, job.priority, job.fair_key) for job in found} == {("moved", 3, "a"), ("sync", 3, "a")}
    assert len({job.jid for job in found}) == 2


@pytest.mark.long
def test_a_schedule_that_cannot_fire_holds_up_no_other(project, admin):
    jobs = project.define(SOURCE)
    for name in ("damaged", "gone", "no zone", "unfit", "blocked", "sound"):
        job = jobs.quick.using(queue="blocked") if name == "blocked" else jobs.sync if name == "unfit" else jobs.quick
        jobs.app.schedule(name, job.bind(name), every=0.05)
    project.redis.hset("forkfetch:schedule:damaged", "job", "{")
    project.redis.delete("forkfetch:schedule:gone")
    project.redis.hset("forkfetch:schedule:no zone", mapping={"expression": "* * * * *", "tz": "Mars/Olympus"})
    project.redis.set("queue:blocked", "no list")
    project.define(SOURCE.replace("tenant: str", "tenant: int"))
    master = project.start("--queues", "default")
    project.wait_for("done", 30)
    assert set(project.values("done")) == {"sound"}
    assert "no zone" in master.log or "blocked" in master.log
    assert {job.args[0] for job in admin.jobs("queued", queue="sync")} == {"unfit"}
    assert len(master.log) < 20_000


@pytest.mark.long
def test_many_that_are_due_together_all_fire_once(project, admin):
    jobs = project.define()
    for number in range(450):
        jobs.app.schedule(f"s{number}", jobs.quick.bind(number), every=600)
        pretend_it_last_fired(project, f"s{number}", 600)
    masters = [project.start() for _ in range(2)]
    project.wait_for("done", 450)
    assert [master.stop() for master in masters] == [0, 0]
    assert (sorted(project.values("done")), admin.jobs()) == (list(range(450)), [])
    assert len(list(admin.schedules())) == 450


def test_forkfetchctl_lists_runs_and_removes_them(project, admin, ctl):
    jobs = project.define(SOURCE + """
    nightly = app.cron("0 3 1 1 *", tz="Europe/Paris", name="nightly", queue="sync", unique=Unique())(lambda: None)
    poll = app.every(3600, name="poll")(lambda: None)
    """)  # fmt: skip
    jobs.app.schedule("sync-acme", jobs.sync.bind("acme"), every=900)
    project.start("--queues", "spare")
    wait_for(lambda: len(list(admin.schedules())) == 3)
    listed = {each.pop("name"): each for each in json.loads(ctl("schedules", "--json").stdout)}
    assert {name: (each["every"], each["cron"], each["in_code"]) for name, each in listed.items()} == {
        "poll": (3600, None, True),
        "nightly": (None, "0 3 1 1 *", True),
        "sync-acme": (900, None, False),
    }
    assert all(text in ctl("schedules").stdout for text in ("every 900 s", "0 3 1 1 * (Europe/Paris)", '"acme"'))

    ctl("schedules", "--run-now", "--yes", "sync-acme", "nightly")
    assert sorted((job.name, job.fair_key) for job in admin.jobs("queued")) == [
        ("jobs.sync", "acme"),
        ("nightly", None),
    ]
    assert "holds its unique lock" in ctl("schedules", "--run-now", "nightly", status=1).stderr
    assert admin.schedule("sync-acme").next_at == listed["sync-acme"]["next_at"]

    assert "declared in the code" in ctl("schedules", "--remove", "poll", status=1).output
    assert "No schedule is named nope" in ctl("schedules", "--remove", "nope", status=1).stderr
    assert "Give the names" in ctl("schedules", "--remove", status=2).stderr
    ctl("schedules", "--remove", "sync-acme")
    assert [each.name for each in admin.schedules() if not each.in_code] == []


def test_one_in_code_is_listed_again_after_redis_has_lost_it(project, admin):
    project.define("poll = app.every(0.05, name='poll')(lambda: None)")
    project.start()
    for _ in range(2):
        wait_for(lambda: admin.schedule("poll"), "it to be listed")
        project.redis.delete("forkfetch:schedules", schedule_in_code("poll", "every 0.05 s"))


def test_one_in_code_is_fired_only_by_the_masters_that_declare_it(project, admin):
    source = "poll = app.{}name='poll', queue='unserved')(lambda: None)"
    project.define(source.format("every(0.05, "))
    master = project.start("--queues", "default")
    wait_for(lambda: project.queued("unserved"), "a tick")
    assert master.stop() == 0
    ticked = project.queued("unserved")
    jobs = project.define(source.format("job("))
    jobs.app.schedule("beat", jobs.quick.bind(), every=0.05)
    project.start("--queues", "default")
    wait_for(lambda: [each.name for each in admin.schedules()] == ["beat"], "the old schedule to be retired")
    project.wait_for("done", len(project.values("done")) + 10)
    assert project.queued("unserved") == ticked


def test_in_a_deploy_each_timing_ticks_until_its_masters_stop(project, admin):
    def deploy(interval, queue):
        project.define(f"app.every({interval}, name='poll', queue={queue!r}, expires=600)(lambda: None)")
        master = project.start("--queues", "spare")
        wait_for(lambda: project.queued(queue), "a tick")
        return master

    def steps(queue):
        moments = sorted(job.expires_at for job in admin.jobs("queued", queue=queue))
        return [round(later - earlier, 3) for earlier, later in pairwise(moments)]

    old, new = deploy(0.05, "old"), deploy(0.07, "new")
    count = len(steps("old"))
    wait_for(lambda: len(steps("old")) > count + 3 and len(steps("new")) > 3, "ticks of both")
    assert [each.every for each in admin.schedules()] == [0.07]
    assert (old.stop(), new.stop()) == (0, 0)
    assert (set(steps("old")), set(steps("new"))) == ({0.05}, {0.07})
    assert [(each.every, each.job.queue) for each in admin.schedules()] == [(0.07, "new")]


def test_another_apps_run_time_schedule_of_the_same_name_leaves_one_in_code_alone(project, admin):
    project.define("for n in range(60): app.every(600, name=f's{n}')(lambda: None)")
    master = project.start()
    wait_for(lambda: len(admin.crons()) == 60)
    assert master.stop() == 0
    other = project.define()
    other.app.schedule("s0", other.quick.bind(), every=900)
    assert [each.in_code for each in admin.schedules()] == [True] * 60 + [False]
    assert [admin.unschedule(name) for name in ("s0", "s0", "s0\nevery 600 s\nUTC")] == [True, False, False]
    assert admin.schedule("s0").every == 600


@pytest.mark.parametrize("field", ["job", "last", "began", "version"])
def test_one_in_code_mends_its_record_and_ticks_on(project, admin, field):
    project.define("app.every(0.05, name='poll')(lambda: note('tick'))")
    project.start()
    project.wait_for("tick")
    project.redis.hset(schedule_in_code("poll", "every 0.05 s"), field, b"\xff")
    project.wait_for("tick", len(project.values("tick")) + 10)
    assert admin.schedule("poll").every == 0.05


def test_a_bad_schedule_raises_where_it_is_written(project):
    jobs = project.define(SOURCE)
    call, later = jobs.sync.bind("a"), datetime(2040, 1, 1, tzinfo=timezone.utc)
    for name, given, timing, complaint in [
        ("s", call, {}, "Give every=SECONDS or cron="),
        ("s", call, {"every": 5, "cron": "* * * * *"}, "not both"),
        ("s", call, {"every": 0}, "interval must be"),
        ("s", call, {"every": 0.001}, "0.01 seconds or more"),
        ("s", call, {"every": "5"}, "interval must be"),
        ("s", call, {"every": 5, "tz": "Europe/Paris"}, "tz goes with cron"),
        ("s", call, {"cron": "every 5 s"}, "not a cron expression"),
        ("s", call, {"cron": "* * * * *", "tz": "Mars"}, "not a time zone"),
        (" ", call, {"every": 5}, "A schedule's name"),
        ("s", jobs.sync, {"every": 5}, "bind"),
        ("s", jobs.sync.using(jid="one").bind("a"), {"every": 5}, "can have no jid"),
        ("s", jobs.sync.using(at=later).bind("a"), {"every": 5}, "can have no at"),
        ("s", jobs.sync.using(expires=later).bind("a"), {"every": 5}, "cannot expire at one moment"),
        ("s", jobs.quick.bind("x" * 70_000), {"every": 5}, "the limit is 65,536"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            jobs.app.schedule(name, given, **timing)
    jobs.app.every(5, name="in code")(lambda: None)
    with pytest.raises(ValueError, match="The code declares a schedule named 'in code'"):
        jobs.app.schedule("in code", call, every=5)
    project.redis.config_set("maxmemory", 1)
    with pytest.raises(ForkfetchError, match="The schedule was not set: Redis is full"):
        jobs.app.schedule("s", call, every=5)
    assert project.redis.keys("*schedule*") == []
    for interval in (0, -1, "90", print):
        with pytest.raises((TypeError, ValueError), match="interval must be"):
            App().every(interval)
    with pytest.raises(TypeError, match="no arguments"):
        App().every(5)(lambda day: None)
