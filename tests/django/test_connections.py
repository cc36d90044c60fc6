"""Database connections across forks, recycling and restarts."""

import pytest
from django.db import connections

from forkfetch import JobFailed
from harness.waiting import wait_for

PERSISTENT = {"CONN_MAX_AGE": None}
CHECKED = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
POOLED = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 2}}, "CONN_HEALTH_CHECKS": True}


def four_read_their_own_values(shop, name):
    values = [f"{name}:{number}" for number in range(4)]
    answers = [handle.result(60) for handle in [shop.read_own_value.enqueue(value, 4) for value in values]]
    assert [answer["value"] for answer in answers] == values
    workers, sessions = ({answer[key] for answer in answers} for key in ("worker", "session"))
    assert len(workers) == len(sessions) == 4
    return workers


@pytest.mark.parametrize("database", [{}, CHECKED, POOLED], ids=["default", "persistent", "pooled"])
def test_four_workers_read_their_own_values_through_a_restart_and_recycling(site, shop, postgres, database):
    master = site.manage("forkfetch", "--workers", 4, "--max-jobs", 2, "--prefetch", 1, database=database)
    first = four_read_their_own_values(shop, "first")
    postgres.restart()
    assert four_read_their_own_values(shop, "restarted") == first
    assert four_read_their_own_values(shop, "recycled").isdisjoint(first)
    assert master.stop() == 0
    assert "workers will not have it" not in master.log  # Of a pool's threads.


def test_by_default_no_connection_outlasts_its_job(site, shop, postgres):
    connections.close_all()
    site.manage("forkfetch")
    first, second = (shop.look_around.enqueue().result(60) for _ in range(2))
    assert first["session"] != second["session"]
    assert (second["queries"], second["cache_uses"]) == (0, 2)
    assert shop.count_notes.enqueue().result(60) == 0
    clients = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
    wait_for(lambda: len(postgres.query(clients)) == 1, "every connection but this one to close")


def test_without_health_checks_a_restart_costs_one_failure_on_each_thread(site, shop, postgres):
    site.manage("forkfetch", database=PERSISTENT)
    assert len({shop.look_around.enqueue().result(60)["session"] for _ in range(2)}) == 1
    shop.count_notes.enqueue().result(60)
    postgres.restart()
    for job in (shop.look_around, shop.count_notes):
        with pytest.raises(JobFailed, match="OperationalError"):
            job.enqueue().result(60)
        job.enqueue().result(60)


def test_neither_an_open_transaction_nor_an_interrupted_query_reaches_the_next_job(site, shop):
    site.manage("forkfetch", database=PERSISTENT)
    shop.leave_a_transaction_open.enqueue().result(60)
    shop.write.enqueue("first").result(60)
    for atomic in (True, False):
        with pytest.raises(JobFailed, match="JobTimeout"):
            shop.hang_in_a_query.enqueue(atomic).result(60)
        shop.write.enqueue("later").result(60)
    assert sorted(shop.Note.objects.values_list("topic", flat=True)) == ["first", "later", "later"]


@pytest.mark.parametrize("job", ["hang_in_an_async_query", "start_a_query_after_the_timeout"])
def test_an_async_job_that_times_out_in_a_query_is_recorded_so_and_its_connection_is_closed(site, shop, postgres, job):
    connections.close_all()
    master = site.manage("forkfetch", database=PERSISTENT)
    with pytest.raises(JobFailed, match="JobTimeout"):
        getattr(shop, job).enqueue().result(60)
    clients = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
    wait_for(lambda: len(postgres.query(clients)) == 1, "its connection to close", timeout=10)
    assert shop.count_notes.enqueue().result(60) == 0
    assert "worker is replaced" not in master.log
