"""Each tick is enqueued once, whatever the clocks and the masters do."""

import itertools
import math
import random
import time
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import pytest

from forkfetch import App
from forkfetch.admin import Admin
from forkfetch.api.schedules import Crontab
from forkfetch.housekeeper.schedules import Schedules
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import schedule_in_code

NEW_YORK, LORD_HOWE = "America/New_York", "Australia/Lord_Howe"


def epoch(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp())


def local(moment, zone):
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).strftime("%H:%M%z")


@pytest.mark.parametrize(
    ("expression", "tz", "complaint"),
    [
        ("61 * * * *", "UTC", "Bad minute"),
        ("every day", "UTC", "not a cron expression"),
        ("0 0 30 2 *", "UTC", "not a cron expression"),
        ("0 9 * * mondays", "UTC", "Bad day-of-week"),
        ("0 12 * * ? *", "UTC", "Bad month"),
        ("0 0 12 ? * 2", "UTC", "Quartz"),
        ("@reboot", "UTC", "on_worker_start"),
        ("@every 90s", "UTC", r"app\.every"),
        ("CRON_TZ=Europe/Paris 0 3 * * *", "UTC", "tz="),
        ("0 3 * * *", "Mars/Olympus", "not a time zone"),
        ("0 3 * * *", "../etc", "not a time zone"),
        ("0 3 * * *", "Europe", "not a time zone"),
        (print, "UTC", "takes an expression"),
    ],
)
def test_a_bad_expression_or_zone_raises_at_decoration(expression, tz, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        App().cron(expression, tz=tz)


@pytest.mark.parametrize(
    "expression",
    [
        "*/90 * * * *", "0-59/61 * * * *", "5/90 * * * *", "1, */120 * * * *", "*/90 * * * * *", "0 */36 * * *",
        "0 22-2/25 * * *", "0 0 */45 * *", "0 0 1 */18 *", "0 0 1 jan-dec/13 *", "0 0 * * */14", "0 0 * * fri-tue/8",
    ],
)  # fmt: skip
def test_a_step_that_is_larger_than_its_field_is_refused(expression):
    app = App()
    with pytest.raises(ValueError, match=r"cannot fire every .* @app\.every"):
        app.cron(expression)
    with capture(app), pytest.raises(ValueError, match=r"every= in app\.schedule"):
        app.schedule("s", app.job(lambda: None).bind(), cron=expression)


@pytest.mark.parametrize("expression", ["*/60 * * * *", "0 */24 * * *", "0 0 1 */12 *", "0 0 * * */7"])
def test_a_step_of_a_whole_field_means_what_it_says(expression):
    assert Crontab(expression, "UTC").warnings == []


def test_a_stored_schedule_with_too_large_a_step_still_ticks(project):
    jobs = project.define()
    jobs.app.schedule("old", jobs.quick.bind(), cron="0 * * * *")
    project.redis.hset("forkfetch:schedule:old", mapping={"expression": "*/90 * * * *", "last": time.time() - 3700})
    project.redis.zadd("forkfetch:schedules", {"old": 0})
    project.start()
    project.wait_for("done")
    with Admin(project.url) as admin:
        assert admin.schedule("old").next_at % 3600 == 0


def test_a_cron_job_must_need_no_arguments():
    with pytest.raises(TypeError, match="no arguments"):
        App().cron("0 3 * * *")(lambda day: None)


@pytest.mark.parametrize("tz", ["Europe/Paris", " europe/paris\n", ZoneInfo("Europe/Paris")])
def test_spaces_and_letter_case_do_not_matter(tz):
    crontab = Crontab(" 0  3 * *\tmon ", tz)
    assert next(crontab.after(epoch("2026-07-01 00:00"))) == epoch("2026-07-06 01:00")


def test_of_the_ticks_missed_while_everything_was_down_only_the_latest_fires():
    last, now = epoch("2025-01-01 03:00"), epoch("2026-01-10 12:00")
    assert Crontab("0 3 * * *", "UTC").due(last, now) == [epoch("2026-01-10 03:00")]
    assert Crontab("0 3 1 1 *", "UTC").due(epoch("2026-01-01 03:00"), now) == []
    assert Crontab("*/20 * * * * *", "UTC").due(last, now) == [now]
    assert Crontab("* * * * * *", "UTC").due(now - 16, now) == [now]
    assert Crontab("* * * * * *", "UTC").due(now - 2, now + 0.5) == [now - 1, now]


def take_turn(schedules, connection, now):
    """As a housekeeper does, for whom no run-time schedule is due."""
    for _, wait, step in list(schedules.duties(now, math.inf)):
        if wait <= 0:
            step(connection)


# The moment of each change in UTC, and the ticks from three hours before it until two hours after.
CHANGES = {
    (NEW_YORK, "2026-03-08 07:00"): {
        "30 2 * * *": "03:00-0400",
        "0 30 2 * * *": "03:00-0400",
        "30 1 * * *": "01:30-0500",
        "0 * * * *": "00:00-0500 01:00-0500 03:00-0400 04:00-0400 05:00-0400",
    },
    (NEW_YORK, "2026-11-01 06:00"): {
        "30 2 * * *": "02:30-0500",
        "30 1 * * *": "01:30-0400",
        "0 30 1 * * *": "01:30-0400",
        "0 * * * *": "00:00-0400 01:00-0400 01:00-0500 02:00-0500 03:00-0500",
    },
    (LORD_HOWE, "2026-10-03 15:30"): {
        "30 2 * * *": "02:30+1100",
        "30 1 * * *": "01:30+1030",
        "0 * * * *": "00:00+1030 01:00+1030 03:00+1100 04:00+1100",
    },
    (LORD_HOWE, "2026-04-04 15:00"): {
        "30 2 * * *": "02:30+1030",
        "30 1 * * *": "01:30+1100",
        "0 * * * *": "00:00+1100 01:00+1100 02:00+1030 03:00+1030",
    },
}


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_each_tick_fires_once_over_a_clock_change_while_five_housekeepers_come_and_go(project, zone, change):
    """Redis's clock cannot be set, so the housekeepers' duties are told the time."""
    chance, start = random.Random(change), epoch(change) - 3 * 3600
    with connect(project.url) as connection:
        for expression, expected in CHANGES[zone, change].items():
            app = App()
            job = app.cron(expression, tz=zone)(lambda: None)
            keepers, fired = [Schedules(app._client) for _ in range(5)], []
            take_turn(Schedules(app._client), connection, 0)
            project.redis.hset(schedule_in_code(job.name, expression, zone), "last", start)
            for minute in range(start, start + 5 * 3600 + 1, 300):
                keepers[chance.randrange(5)] = Schedules(app._client)
                for keeper in chance.sample(keepers, 5):
                    take_turn(keeper, connection, minute + chance.random())
                while project.redis.rpop("queue:default"):
                    fired.append(local(minute, zone))
            assert " ".join(fired) == expected, expression


@pytest.mark.long
def test_each_tick_fires_once_while_five_masters_are_killed_at_random(project):
    project.define("app.cron('* * * * * *', name='tick', queue='ticks')(lambda: None)")
    record = schedule_in_code("tick", "* * * * * *")

    def ticks():
        """The last one claimed, and how many were enqueued."""
        claimed, enqueued = project.redis.pipeline().hget(record, "last").llen("queue:ticks").execute()
        return int(claimed), enqueued

    chance = random.Random(5)
    masters = [project.start("--queues", "default") for _ in range(5)]
    for master in masters:
        master.wait_until_idle()
    wait_for(lambda: project.redis.llen("queue:ticks"))
    first, before = ticks()
    for master in chance.sample(masters, 5):
        time.sleep(1 - time.time() % 1 + chance.uniform(0, 0.003))  # Just as a tick is being claimed.
        master.kill_tree()
    down, at_the_end = ticks()
    assert at_the_end - before == down - first
    project.start("--queues", "default")
    wait_for(lambda: ticks()[0] > down)
    back, caught_up = ticks()
    wait_for(lambda: ticks()[0] > back + 1)
    last, after = ticks()
    assert after - caught_up == last - back


def test_a_new_cron_owes_nothing_and_a_missed_tick_runs_once_with_its_jobs_options(project):
    project.define("""
        app.on_enqueue(lambda job: job.meta.update(origin="hook"))

        @app.cron("0 3 1 1 *", tz="Europe/Paris", queue="reports")
        def yearly():
            note("ran", [current_job().queue, current_job().meta])
    """)
    master = project.start()
    record = schedule_in_code("jobs.yearly", "0 3 1 1 *", "Europe/Paris")
    wait_for(lambda: project.redis.exists(record))
    assert master.stop() == 0
    assert project.events() == project.queued("reports") == []
    project.redis.hset(record, "last", int(time.time()) - 3 * 366 * 86400)
    master = project.start()
    project.wait_for("ran")
    assert master.stop() == 0
    assert project.values("ran") == [["reports", {"origin": "hook"}]]
    assert project.queued("reports") == []
    assert "jobs.yearly missed a tick" in master.log


@pytest.mark.parametrize("stored", ["1799996400", "1.8e+9"])
def test_a_tick_at_a_round_time_fires_and_is_read_however_a_server_wrote_it(project, stored):
    app, round_time = App(), 1_800_000_000
    job = app.cron("0 * * * *")(lambda: None)
    schedules, record = Schedules(app._client), schedule_in_code(job.name, "0 * * * *")
    with connect(project.url) as connection, Admin(project.url) as admin:
        take_turn(Schedules(app._client), connection, 0)
        project.redis.hset(record, "last", stored)
        take_turn(schedules, connection, round_time)
        assert project.redis.hget(record, "last") == (b"1.8e+9" if "e" in stored else b"1800000000")
        assert [each.last_at for each in admin.crons()] == [round_time]
        take_turn(schedules, connection, round_time + 3600)
    assert len(project.queued()) == (1 if "e" in stored else 2)


@pytest.mark.parametrize(
    ("typed", "standard"),
    [
        ("@daily", "0 0 * * *"),
        (" @Midnight\r\n", "0 0 * * *"),
        ("@hourly", "0 * * * *"),
        ("@weekly", "0 0 * * SUN"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 JAN *"),
        ("\ufeff0 9 * * monday", "0 9 * * 1"),
        ("0 9 * * Tues,THURS", "0 9 * * 2,4"),
        ("0 9 * * monday-friday", "0 9 * * 1-5"),
        ("0 9 * * SAT-SUN", "0 9 * * 0,6"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * fri-tue/2", "0 9 * * 5,0,2"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 9 * * friday#2", "0 9 * * 5#2"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("0 9 1 November-february *", "0 9 1 1,2,11,12 *"),
        ("0 9 1, 15 * *", "0 9 1,15 * *"),
        ("0 0 9 ? * MON", "0 9 * * 1"),
        ("0 9 1 * ?", "0 9 1 * *"),
    ],
)
def test_the_spellings_of_celery_and_of_common_crons_mean_what_they_do_there(typed, standard):
    ticks = (list(itertools.islice(Crontab(each, "UTC").after(epoch("2026-07-01")), 30)) for each in (typed, standard))
    assert next(ticks) == next(ticks)


@pytest.mark.parametrize("expression", ["0 3 * * mon-Fri", "*/5 * * * * *", "0 0 L * *", "0 0 * * 5L", "0 0 * * 6-7"])
def test_an_expression_that_needs_no_respelling_keeps_its_name_in_redis_and_gives_no_warning(expression):
    crontab = Crontab(expression, "UTC")
    assert (crontab.expression, crontab.warnings) == (expression, [])


@pytest.mark.parametrize(
    ("expression", "warning"),
    [
        ("*/45 * * * *", "every 45 minutes"),
        ("0-59/7 * * * *", "every 7 minutes"),
        ("*/50 * * * * *", "every 50 seconds"),
        ("0 */18 * * *", "every 18 hours"),
        ("0 1/5 * * *", "every 5 hours"),
        ("0 0 */14 * *", "every 14 days"),
        ("0 0 1 */5 *", "every 5 months"),
        ("0 0 * * */2", "every 2 days"),
        ("0 0 1-7 * MON", "where Celery needs both"),
    ],
)
def test_a_schedule_that_is_not_what_it_seems_says_so(expression, warning, caplog):
    app = App()
    with capture(app):
        app.schedule("doubtful", app.job(lambda: None).bind(), cron=expression)
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "doubtful" in record.message and warning in record.message
