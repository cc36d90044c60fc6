"""A schedule is owed a run for downtime, and none for time in which it was not scheduled."""

import time

import pytest

from harness.waiting import wait_for
from tests.support.state import schedule_in_code

YEARLY = "0 3 1 1 *"
RECORD = schedule_in_code("bill", YEARLY)
WITH = f"app.cron({YEARLY!r}, name='bill', queue='billing')(lambda: None)\n"
WITHOUT = {
    "removed with its queue": "",
    "made a plain job": "app.job(name='bill', queue='billing')(lambda: None)\n",
    "given another timing": WITH.replace(YEARLY, "0 4 1 1 *"),
}


def deploy(project, source):
    """Returns once its housekeeper has been through its duties."""
    project.define(source + "app.every(0.02, name=f'beat {os.getpid()}', queue='beats')(lambda: None)")
    master = project.start("--queues", "default", ttl=1)
    record = schedule_in_code(f"beat {master.pid}", "every 0.02 s")
    wait_for(lambda: len(set(project.redis.hmget(record, "began", "last"))) == 2, "a tick of its own")
    return master


def miss_a_tick(project):
    project.redis.hset(RECORD, "last", time.time() - 366 * 86400)


def is_retired(project):
    return project.redis.hexists(RECORD, "retired")


def runs_when_deployed(project):
    assert deploy(project, WITH).stop() == 0
    return len(project.queued("billing"))


@pytest.mark.parametrize("how", WITHOUT)
def test_a_cron_that_is_put_back_is_owed_nothing_and_then_catches_up_after_a_restart(project, how):
    assert deploy(project, WITH).stop() == 0
    assert deploy(project, WITHOUT[how]).stop() == 0
    miss_a_tick(project)
    assert runs_when_deployed(project) == 0
    miss_a_tick(project)
    assert runs_when_deployed(project) == 1


@pytest.mark.parametrize("first", ["with", "without"], ids=["a rolling removal", "a canary that is rolled back"])
def test_a_cron_is_owed_nothing_once_only_masters_without_it_are_left(project, first):
    sources = {"with": WITH, "without": ""}
    masters = {name: deploy(project, sources[name]) for name in sorted(sources, key=first.__ne__)}
    assert masters["with"].stop() == 0
    wait_for(lambda: is_retired(project), "it to be retired", timeout=5)
    miss_a_tick(project)
    assert runs_when_deployed(project) == 0


def test_a_removal_that_is_rolled_back_costs_no_later_catching_up(project):
    old = deploy(project, WITH)
    assert deploy(project, "").stop() == 0
    wait_for(lambda: not is_retired(project), "it to be reinstated", timeout=5)
    assert old.stop() == 0
    miss_a_tick(project)
    assert runs_when_deployed(project) == 1


def test_a_cron_that_some_master_has_had_all_along_loses_no_tick(project):
    deploy(project, WITH), deploy(project, "")
    assert is_retired(project)
    miss_a_tick(project)
    assert runs_when_deployed(project) == 1


@pytest.mark.parametrize("how", ["removed", "given another timing"])
def test_a_run_time_schedule_that_is_set_again_is_owed_nothing(project, admin, how):
    jobs = project.define()
    jobs.app.schedule("s", jobs.quick.bind(), cron=YEARLY)
    project.redis.hset("forkfetch:schedule:s", "last", time.time() - 366 * 86400)
    assert admin.schedule("s").overdue
    jobs.app.unschedule("s") if how == "removed" else jobs.app.schedule("s", jobs.quick.bind(), every=600)
    jobs.app.schedule("s", jobs.quick.bind(), cron=YEARLY)
    assert admin.schedule("s").next_at > time.time()
