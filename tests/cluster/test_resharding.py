"""A namespace's slot moves to another primary."""

import asyncio
import contextlib
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkfetch import App, EnqueueError
from forkfetch.admin import Admin
from forkfetch.housekeeper.reaper import reap_pass
from forkfetch.protocol.places import PAGE, of_set
from forkfetch.protocol.search import scan_each
from harness.waiting import wait_for
from tests.cluster.test_finding import project
from tests.support.connecting import connect

__all__ = ["project"]

SOURCE = """
    @app.job(result_ttl=60, unique=Unique(), limits=[Concurrency(3)], fair_by=lambda number: number % 3)
    def tracked(number):
        note("done", number)
        return number
"""
each_kind_of_worker = pytest.mark.parametrize("flags", [(), ("--threads", 4)], ids=["one at a time", "many at once"])


def move(project, half_way=lambda: None):
    cluster = project.server.cluster
    moved = cluster.move("shop", cluster.other_primaries("shop")[0], half_way)
    project.redis.close()
    project.redis = project.server.client()
    return moved


def redirected(node):
    """How many commands it has turned away with ASK."""
    return node.client().info("errorstats").get("errorstat_ASK", {"count": 0})["count"]


@contextlib.contextmanager
def under_load(project, jobs, flags):
    """Jobs are enqueued in every way, and run, throughout. Each must have run once, and no master may have warned."""
    enough, numbers = threading.Event(), iter(range(10**9))
    masters = [project.start(*flags, workers=2, ttl=10) for _ in range(2)]

    async def at_once(some):
        await asyncio.gather(
            *(job.aenqueue(number) for job, number in zip([jobs.tracked, jobs.quick] * 4, some, strict=True))
        )

    def produce():
        while not enough.wait(0.005):
            first, second, third, *some = (next(numbers) for _ in range(11))
            jobs.quick.enqueue(first)
            jobs.app.batch([jobs.quick.bind(second), jobs.tracked.bind(third)])
            asyncio.run(at_once(some))

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            yield
        finally:
            enough.set()
            producing.result()
    project.wait_for("done", count := next(numbers))
    assert [master.stop() for master in masters] == [0, 0]
    assert sorted(project.values("done")) == list(range(count))
    assert project.leftovers() == []
    assert not any("WARNING" in master.log or "ERROR" in master.log for master in masters)


def wait_for_more(project):
    project.wait_for("done", len(project.events("done")) + 50)


@each_kind_of_worker
def test_back_and_forth_under_load_nothing_is_lost_or_copied(project, flags):
    with under_load(project, project.define(SOURCE), flags):
        for _ in range(6):
            wait_for_more(project)
            source = project.server.cluster.primary_of("shop")
            before = redirected(source)
            assert move(project, lambda: wait_for(lambda: redirected(source) > before + 5)) > 10  # noqa: B023


def test_a_move_that_outlasts_the_heartbeat_is_an_outage_and_no_more(project):
    jobs = project.define(SOURCE)
    masters = [project.start(ttl=1).wait_until_idle() for _ in range(2)]
    jobs.gated.enqueue("held")
    project.wait_for("start")
    impatient = App(redis_url=f"{project.url}?socket_timeout=0.2", namespace="shop")
    impatient.enqueue("jobs.quick", args=["before"])
    project.wait_for("done")

    def half_way():
        project.open_gate()
        for master in masters:
            master.wait_for_log("slot is being moved")
        for app in (impatient, App(redis_url=f"{project.url}?socket_timeout=0.2", namespace="shop")):
            with pytest.raises(EnqueueError, match=r"^Nothing was enqueued.*slot is being moved"):
                app.enqueue("jobs.quick", args=["refused"])
            with pytest.raises(EnqueueError, match=r"^Nothing was enqueued.*slot is being moved"):
                asyncio.run(app.job(lambda: None, name=f"other-{time.time()}").aenqueue())
        masters.append(project.start(ttl=1))
        masters[-1].wait_for_log("slot is being moved")

    move(project, half_way)
    assert jobs.tracked.enqueue(7).result(timeout=30) == 7
    masters[-1].wait_until_idle()
    assert [master.stop() for master in masters] == [0, 0, 0]
    assert project.values("done") == ["before", "held", 7]
    assert project.leftovers() == []


def test_a_wait_for_a_result_and_an_idle_worker_follow_the_slot(project):
    jobs = project.define("waited = app.job(gated, name='waited', result_ttl=60)")
    project.start(workers=2).wait_until_idle(2)
    handle = jobs.waited.enqueue()
    project.wait_for("start")
    with ThreadPoolExecutor() as pool, Admin(project.url, namespace="shop") as admin:
        waiting = pool.submit(handle.result, 30)
        wait_for(lambda: project.redis.info("clients")["blocked_clients"] == 3, "result() and the two watches")
        assert len(admin.status().masters) == 1
        move(project)
        assert len(admin.status().masters) == 1
        jobs.quick.enqueue("after")
        project.wait_for("done")
        project.open_gate()
        assert waiting.result() is None
    wait_for(lambda: project.redis.info("clients")["blocked_clients"] == 2, "the watches to be on the new primary")


def scheduled(project, count):
    jobs = project.define(SOURCE)
    return {handle.jid for handle in (jobs.tracked.using(delay=600).enqueue(number) for number in range(count))}


def test_a_reaper_whose_scan_the_slot_leaves_behind_ends_no_live_job(project):
    jids = scheduled(project, 600)
    with connect(project.url, "shop") as connection:
        connection.call("EXISTS", connection.keys.records)  # Being sent to the slot's primary would end a pass.
        steps = sum(1 for _ in reap_pass(connection, time.time() + 1, 20))
        assert steps > 40
        reaping = reap_pass(connection, time.time() + 1, 20)
        reaped = list(itertools.islice(reaping, steps - 15))  # Half way through the schedule.
        move(project)
        reaped += reaping
    assert not any(reaped)
    assert set(map(bytes.decode, project.redis.hkeys("forkfetch:records"))) == jids


def test_a_search_that_the_slot_leaves_behind_misses_no_job(project):
    jids = scheduled(project, 3 * PAGE)
    with connect(project.url, "shop") as connection:
        found = scan_each(connection, [of_set(connection.keys, "schedule")])
        texts = [each.text for each in itertools.islice(found, PAGE + 10)]
        move(project)
        texts += (each.text for each in found)
    assert sorted(json.loads(text)["jid"] for text in texts) == sorted(jids)
