"""task_finished is sent once, however a task ends."""

import importlib

import pytest
from django.db import transaction

from forkfetch import JobFailed, Retry
from forkfetch.admin import Admin
from forkfetch.django import app
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.django.test_endings import MANY, start
from tests.django.test_overlap import sessions
from tests.django.test_tasks import signals_of


@pytest.fixture
def tasks(site):
    return importlib.import_module("shop.tasks")


def reasons(tasks, result):
    """What the receiver was told of each failure."""
    return list(tasks.Note.objects.filter(topic=f"why {result.id}").values_list("text", flat=True))


def errors(result):
    result.refresh()
    return [error.exception_class for error in result.errors]


def cancelled(result):
    assert app.handle(result.id).cancel()
    return result


@pytest.mark.parametrize(
    ("flags", "hooks"), [((), ""), (MANY, "async")], ids=["one at a time", "many at once, beside on_finish"]
)
def test_every_ending_is_announced_once(site, tasks, flags, hooks):
    waiting, deleted, expired = (tasks.echo.enqueue(name) for name in ("waiting", "deleted", "expired"))
    cancelled(waiting), cancelled(expired)
    site.redis.delete(f"forkfetch:result:{expired.id}", f"forkfetch:notes:{expired.id}")
    with Admin(site.url) as admin:
        assert admin.delete(admin.jobs(jids=[deleted.id])).done == 1
    crashed = tasks.crash.enqueue()
    expected = {
        waiting.id: "['waiting']: it was cancelled",
        deleted.id: "['deleted']: it was deleted",
        expired.id: "['expired']: it ended as cancelled, and the details are gone",
        crashed.id: "exited with status 1",
    }
    assert site.manage("forkfetch", "--burst", "--max-crashes", 1).wait(60) == 0

    master = start(site, {}, *flags, hooks=hooks)
    discarded, failed, succeeded = tasks.discard.enqueue(), tasks.fail_later.enqueue(), tasks.echo.enqueue()
    retrying = tasks.retry_much_later.enqueue()
    site.wait_for_stored("retry")
    cancelled(retrying)
    expected |= {discarded.id: "discarded: not wanted", failed.id: "KeyError", retrying.id: "it was cancelled"}
    for task in (tasks.sleep_in_a_query, tasks.sleep_in_an_async_query):
        running = task.enqueue()
        wait_for(lambda: sessions("wait_event = 'PgSleep'"), "its query")
        assert app.handle(running.id).cancel(running=True)
        wait_for(lambda running=running: reasons(tasks, running), "the signal")
        wait_for(lambda: not sessions("wait_event = 'PgSleep'"), "its query to stop", timeout=10)
        expected[running.id] = "was cancelled"
    wait_for(lambda: not site.queued() and not site.working(), "every notice to run")
    assert master.stop() == 0

    for jid, reason in expected.items():
        [told] = tasks.Note.objects.filter(topic=f"why {jid}").values_list("text", flat=True)
        assert reason in told
    assert signals_of(tasks, succeeded) == ["READY", "RUNNING", "SUCCESSFUL"]
    assert errors(retrying) == [Retry, JobFailed]
    assert site.stored("retry") == []


def test_only_an_ending_that_no_run_announces_costs_a_notice(site, tasks):
    tasks.echo.enqueue(), tasks.fail.enqueue(), tasks.fail_later.enqueue(), tasks.discard.enqueue()
    assert site.manage("forkfetch", "--burst").wait(60) == 0
    assert site.redis.get("stat:processed") == b"5"


def test_a_burial_is_announced_as_one_though_the_task_has_since_been_retried_by_hand(site, tasks):
    result, master = tasks.wait_for_note.enqueue("go"), site.manage("forkfetch", "--max-crashes", 1)
    wait_for(lambda: "RUNNING" in signals_of(tasks, result), "the task to start")
    with Admin(site.url) as admin:
        admin.pause("default")
        master.children("worker")[0].kill()
        site.wait_for_stored("dead")
        assert admin.retry(admin.jobs("dead")).done == 1
        tasks.Note.objects.create(topic="go")
        admin.resume("default")
    wait_for(lambda: len(signals_of(tasks, result)) == 5, "both endings")
    assert sorted(signals_of(tasks, result)) == ["FAILED", "READY", "RUNNING", "RUNNING", "SUCCESSFUL"]


def test_capture_announces_in_the_tests_transaction(site, tasks):
    with transaction.atomic(), capture(app) as jobs:
        waiting, discarded = cancelled(tasks.count_later.enqueue("waiting")), tasks.discard.enqueue()
        assert jobs.drain() == 1
        assert signals_of(tasks, waiting) == ["READY", "FAILED"]
        assert reasons(tasks, discarded) == ["[]: it was discarded: not wanted"]
        transaction.set_rollback(True)
    assert (tasks.Note.objects.count(), site.redis.keys()) == (0, [])
