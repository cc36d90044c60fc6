"""Connections and caches under --threads and --coroutines."""

import contextlib
import importlib

import pytest
from django.db import connections, transaction

from forkfetch import JobFailed
from harness.waiting import wait_for
from tests.django.test_connections import CHECKED

POOLED = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 10}}, "CONN_HEALTH_CHECKS": True}


@pytest.fixture
def jobs(site):
    return importlib.import_module("shop.overlap")


def start(site, database, **options):
    """The worker's connections have a name, by which `sessions` finds them."""
    database = database | {"OPTIONS": {**database.get("OPTIONS", {}), "application_name": "worker"}}
    settings = {"INCLUDE": ["shop.overlap"], "THREADS": 4}
    return site.manage("forkfetch", "--coroutines", 50, database=database, forkfetch=settings, **options)


def sessions(where="true"):
    with connections["other"].cursor() as cursor:
        cursor.execute(f"SELECT pid FROM pg_stat_activity WHERE application_name = 'worker' AND {where}")
        return {pid for (pid,) in cursor.fetchall()}


def topics(jobs):
    return sorted(jobs.Note.objects.values_list("topic", flat=True))


@contextlib.contextmanager
def six_in_transactions(jobs):
    """Three threads and three coroutines, of which the last of each kind will fail."""
    with transaction.atomic():
        jobs.select("pg_advisory_xact_lock(1)")
        handles = [job.enqueue(f"inside {n}", n == 2) for n in range(3) for job in (jobs.transact, jobs.atransact)]
        wait_for(lambda: len(sessions("wait_event = 'advisory'")) == 6, "each to wait on a connection of its own")
        yield handles[:4]
    for handle in handles[4:]:
        with pytest.raises(JobFailed, match="inside 2"):
            handle.result(60)


@pytest.mark.parametrize("database", [{}, CHECKED, POOLED], ids=["default", "persistent", "pooled"])
def test_jobs_keep_their_transactions_apart_and_leave_no_connection_behind(site, shop, jobs, database):
    master = start(site, database)
    with six_in_transactions(jobs) as handles:
        waiting = sessions("wait_event = 'advisory'")
        hung = [shop.hang_in_an_async_query.enqueue(), shop.hang_in_a_query.enqueue(True)]
        caught = jobs.catch_a_timeout_in_a_query.enqueue()
        for job in (jobs.leave_a_transaction_open, jobs.leave_a_task, shop.leave_a_transaction_open):
            job.enqueue().result(60)
        assert jobs.return_an_awaitable.enqueue().result(60) <= 4  # It sees only what hooks have written.
        for handle in hung:
            with pytest.raises(JobFailed, match="JobTimeout"):
                handle.result(60)
        assert caught.result(60) == "caught"
        wait_for(lambda: sessions("state <> 'idle'") == waiting, "only their queries to be cancelled", timeout=10)
    answers = [handle.result(60) for handle in handles]
    assert [answer["seen"] for answer in answers] == [1] * 4
    assert len({answer["cache"] for answer in answers}) == 4
    site.open_gate("later")
    written = ["inside 0"] * 2 + ["inside 1"] * 2 + ["on_dead"] * 4 + ["on_error"] * 4 + ["outlived"]
    wait_for(lambda: topics(jobs) == written, "the hooks and the task to write")

    if database is POOLED:
        wait_for(lambda: jobs.borrowed_from_the_pool.enqueue().result(60) == 0, "every one to be given back")
    elif database is CHECKED:
        # Four threads, the main thread, and asgiref's, which the task that outlived its job used.
        wait_for(lambda: len(sessions()) <= 6, "those of async jobs to close")
        assert [answer["session"] in sessions() for answer in answers] == [True, False] * 2
    else:
        wait_for(lambda: not sessions(), "every one to close")
    assert master.stop() == 0
    assert "timeout and left" not in master.log


def test_jobs_that_time_out_in_the_queue_for_a_pool_start_no_query(site, shop, jobs):
    master = start(site, {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}})
    shop.hang_in_an_async_query.enqueue_many([()] * 20)
    assert {job["error_class"] for job in site.wait_for_stored("dead", 20)} == {"JobTimeout"}
    wait_for(lambda: topics(jobs) == ["on_dead"] * 20 + ["on_error"] * 20, "the one connection to serve every hook")
    assert "timeout and left" not in master.log


def test_a_thread_keeps_its_connection_and_caches_and_an_async_job_has_a_thread_only_to_query(site, shop, jobs):
    start(site, CHECKED)
    first, second = (shop.look_around.enqueue().result(60) for _ in range(2))
    assert (second["session"], second["queries"], second["cache_uses"]) == (first["session"], 0, 2)
    jobs.select("pg_terminate_backend(%s, 10000)", first["session"])
    assert shop.look_around.enqueue().result(60)["session"] != first["session"]

    assert [jobs.atransact.enqueue("alone", False).result(60)["cache_uses"] for _ in range(2)] == [1, 2]
    jobs.idle.enqueue_many([("never",)] * 20)
    wait_for(lambda: jobs.count_threads.enqueue().result(60) == 0, "no thread to be left", timeout=10)


@pytest.mark.parametrize("inside_async", ["", "1"], ids=["outermost", "inside async middleware"])
def test_transactions_of_plain_middleware_round_async_jobs_do_not_mix(site, shop, jobs, inside_async):
    start(site, {}, env={"ASYNC_MIDDLEWARE": inside_async})
    handles = {name: jobs.wrapped.enqueue(name, name == "b") for name in "abc"}
    wait_for(lambda: len(list(site.folder.glob("gate-started-*"))) == 3, "all three to start")
    assert shop.count_notes.enqueue().result(60) == 0
    site.open_gate("a")
    handles["a"].result(60)
    assert topics(jobs) == ["after a", "before a"]
    site.open_gate("b")
    wait_for(lambda: topics(jobs) == ["after a", "before a", "on_dead", "on_error"], "the hooks of the failure")
    site.open_gate("c")
    handles["c"].result(60)
    assert topics(jobs) == ["after a", "after c", "before a", "before c", "on_dead", "on_error"]
    wait_for(lambda: not sessions(), "every connection to close")
