"""Connections when a running job is cancelled, and in on_finish hooks."""

import importlib

import pytest

from harness.waiting import wait_for
from tests.django.test_connections import PERSISTENT
from tests.django.test_overlap import sessions

MANY = "--threads", 2, "--coroutines", 3


@pytest.fixture
def jobs(site):
    return importlib.import_module("shop.endings")


def start(site, database, *flags, hooks=""):
    database = database | {"OPTIONS": {**database.get("OPTIONS", {}), "application_name": "worker"}}
    settings = {"INCLUDE": ["shop.endings"]}
    return site.manage("forkfetch", *flags, database=database, forkfetch=settings, env={"HOOKS": hooks})


def notes(jobs):
    return sorted(jobs.Note.objects.values_list("topic", "text"))


def cancel(handle):
    assert handle.cancel(running=True)
    wait_for(lambda: handle.status() == "cancelled", "the job to stop")


@pytest.mark.parametrize("flags", [(), MANY], ids=["one at a time", "many at once"])
def test_a_cancel_stops_the_query_and_closes_its_connection_and_hooks_have_their_own_tidied(site, shop, jobs, flags):
    master = start(site, PERSISTENT, *flags, hooks="plain async untidy")
    for count, job in enumerate([jobs.sleep_in_a_transaction, jobs.sleep_in_an_async_transaction], 1):
        handle = job.enqueue()
        asleep = wait_for(lambda: sessions("wait_event = 'PgSleep'"), "its query")
        cancel(handle)
        heard = [("async hook", "cancelled")] * count + [("plain hook", "cancelled")] * count
        wait_for(lambda heard=heard: notes(jobs) == heard, "both hooks to write")
        wait_for(lambda asleep=asleep: not asleep & sessions(), "its connection to close", timeout=10)
        wait_for(lambda: not sessions("state <> 'idle'"), "the hooks' transactions to end", timeout=10)
    assert shop.count_notes.enqueue().result(60) == 4
    assert master.stop() == 0
    assert site.stored("retry") == site.stored("dead") == []
    assert "replaced" not in master.log


def test_async_hooks_need_no_free_thread_and_leave_no_connection(site, shop, jobs):
    start(site, {}, "--coroutines", 3, hooks="async untidy")
    holder = jobs.hold_a_thread.enqueue()
    wait_for(lambda: holder.status() == "running", "the only thread to be taken")
    shop.do_nothing.enqueue_many([()] * 5)
    wait_for(lambda: notes(jobs) == [("async hook", "succeeded")] * 5, "the hooks to write")
    wait_for(lambda: not sessions(), "every connection to close", timeout=10)


def test_a_job_that_is_cancelled_in_the_queue_for_a_pool_starts_no_query(site, jobs):
    start(site, {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}, *MANY)
    holder, told = jobs.sleep_in_an_async_transaction.enqueue(), site.folder / "told"
    wait_for(lambda: sessions("wait_event = 'PgSleep'"), "the one connection to be taken")
    waiter = jobs.wait_for_the_pool.enqueue(str(told))
    wait_for(told.exists, "the other job to ask for it")
    assert waiter.cancel(running=True)
    wait_for((site.folder / "told-cancelled").exists, "that to be cancelled")
    cancel(holder)
    assert wait_for(told.read_text, "its query to fail") == "JobCancelled"
