"""The backend for django.tasks. Django's own ImmediateBackend is the reference."""

import importlib
import json
from datetime import datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.tasks import TaskResultStatus, default_task_backend, task_backends
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import override_settings
from django.utils import timezone

from forkfetch import EnqueueError, JobFailed, JobTimeout
from forkfetch.admin import Admin
from forkfetch.django import app
from forkfetch.testing import capture
from harness.waiting import wait_for


@pytest.fixture
def tasks(site):
    return importlib.import_module("shop.tasks")


def finished(result):
    wait_for(lambda: result.refresh() or result.is_finished, "the task to finish")
    return result


def signals_of(tasks, result):
    return list(tasks.Note.objects.filter(topic=result.id).order_by("id").values_list("text", flat=True))


def summary(tasks, result):
    value = result.return_value if result.status == TaskResultStatus.SUCCESSFUL else None
    errors = [(error.exception_class, error.traceback.splitlines()[-1]) for error in result.errors]
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    return result.status, value, errors, result.args, result.kwargs, result.attempts, signals_of(tasks, result)


@pytest.mark.parametrize("flags", [[], ["--threads", 3, "--coroutines", 3]], ids=["one at a time", "many at once"])
def test_results_and_signals_match_those_of_the_immediate_backend(site, tasks, flags):
    calls = [
        (tasks.echo, ((1, 2), b"bytes", 2**70, TaskResultStatus.READY), {"name": "<b>é", "args": None}),
        (tasks.count_later, ("nothing",), {}),
        (tasks.describe, ("word",), {}),
        (tasks.fail, (), {}),
        (tasks.fail_later, (), {}),
        (tasks.return_a_set, (), {}),
    ]
    results = [task.enqueue(*args, **kwargs) for task, args, kwargs in calls]
    assert {(result.status, result.attempts, result.started_at) for result in results} == {("READY", 0, None)}
    assert site.redis.ttl(f"forkfetch:notes:{results[0].id}") == site.redis.ttl("forkfetch:records") == -1
    assert site.manage("forkfetch", "--burst", *flags).wait(60) == 0
    for result, (task, args, kwargs) in zip(results, calls, strict=True):
        reference = task.using(backend="immediate", queue_name="default").enqueue(*args, **kwargs)
        assert summary(tasks, task.get_result(result.id)) == summary(tasks, reference)
    assert len(site.stored("dead")) == 3
    kept = [f"forkfetch:{kind}:{result.id}" for result in results for kind in ("result", "notes")]
    assert all(86000 < site.redis.ttl(key) <= 86400 for key in kept)


def test_async_tasks_run_as_coroutines_with_no_thread_each(site, tasks):
    results = [tasks.meet.enqueue(20) for _ in range(20)]
    assert site.manage("forkfetch", "--burst", "--coroutines", 20, env={"NO_RECEIVERS": "1"}).wait(60) == 0
    assert [finished(result).return_value for result in results] == [0] * 20


def test_a_receiver_that_waits_holds_up_only_its_own_task(site, shop, tasks):
    results = [task.enqueue(*args) for task, *args in [(tasks.count_later, "none"), (tasks.fail_later,)]]
    with transaction.atomic():
        connection.cursor().execute("LOCK TABLE shop_note")
        site.manage("forkfetch", "--coroutines", 3)
        wait_for(lambda: all(result.refresh() or result.started_at for result in results), "both to start")
        assert shop.do_nothing.enqueue().result(60) is None
    assert [finished(result).status for result in results] == ["SUCCESSFUL", "FAILED"]


def test_an_async_task_runs_under_the_plain_name_and_a_plain_one_under_the_async_name(site, tasks):
    """The first is how earlier versions enqueue, and the second follows a deploy that drops `async`."""
    results = [tasks.count_later.using(queue_name="default").enqueue("none"), tasks.echo.enqueue(1)]
    first, second = site.queued()
    site.redis.delete("queue:default")
    for job, other in [(first, second), (second, first)]:
        site.redis.lpush("queue:default", json.dumps(job | {"class": other["class"]}))
    assert site.manage("forkfetch", "--burst", "--coroutines", 2).wait(60) == 0
    assert [finished(result).return_value for result in results] == [0, [[1], {}]]


def test_a_result_follows_its_task_and_is_found_only_by_its_own_id(site, tasks):
    site.manage("forkfetch")
    moment = timezone.now() + timedelta(seconds=1)
    result = async_to_sync(tasks.wait_for_note.using(run_after=moment, queue_name="mail").aenqueue)("go")
    wait_for(lambda: result.refresh() or result.started_at, "the task to start")
    result.refresh()
    assert (result.status, result.finished_at) == ("RUNNING", None)
    assert result.started_at >= moment
    tasks.Note.objects.create(topic="go")
    assert finished(result).return_value is None
    assert async_to_sync(default_task_backend.aget_result)(result.id) == result
    with pytest.raises(TaskResultMismatch):
        tasks.echo.get_result(result.id)
    for backend, jid in [
        ("default", "0" * 24),
        ("patient", result.id),
        ("default", app.enqueue("shop.jobs.look_around").jid),
    ]:
        with pytest.raises(TaskResultDoesNotExist):
            task_backends[backend].get_result(jid)


def test_timeouts_retries_crashes_and_a_task_that_no_worker_has_imported(site, tasks):
    retried, crashed = tasks.hang_once.enqueue(), tasks.crash.enqueue()
    greeted = importlib.import_module("shop.elsewhere").greet.using(backend="default").enqueue("you")
    site.manage("forkfetch", "--max-crashes", 1)
    assert finished(greeted).return_value == "Hello, you"
    assert (finished(retried).return_value, retried.attempts) == (2, 2)
    assert [error.exception_class for error in retried.errors] == [JobTimeout]
    assert signals_of(tasks, retried) == ["READY", "RUNNING", "RUNNING", "SUCCESSFUL"]
    assert (finished(crashed).status, crashed.errors[0].exception_class) == ("FAILED", JobFailed)
    assert "exited with status 1" in crashed.errors[0].traceback


def test_a_dead_task_can_be_retried_after_its_result_has_expired(site, tasks):
    result = tasks.fail.enqueue()
    site.manage("forkfetch")
    wait_for(lambda: "FAILED" in signals_of(tasks, result), "the failure")
    site.redis.delete(f"forkfetch:result:{result.id}", f"forkfetch:notes:{result.id}")
    with Admin(site.url) as admin:
        admin.retry(admin.jobs("dead"))
    wait_for(lambda: signals_of(tasks, result).count("FAILED") == 2, "the second failure")
    assert [error.exception_class for error in finished(result).errors] == [KeyError]


def test_a_full_redis_refuses_new_tasks_and_finishes_the_old(site, tasks):
    result = tasks.echo.enqueue(1)
    site.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(EnqueueError, match="Nothing was enqueued"):
            tasks.echo.enqueue(2)
        assert site.manage("forkfetch", "--burst").wait(60) == 0
    finally:
        site.redis.config_set("maxmemory", 0)
    assert (finished(result).return_value, result.attempts) == ([[1], {}], 1)


def test_what_cannot_be_run_is_refused_and_leaves_nothing(site, tasks):
    for options in ({"priority": 101}, {"queue_name": "unlisted"}, {"run_after": datetime(2040, 1, 1)}):
        with pytest.raises(InvalidTask):
            tasks.echo.using(**options)
    with pytest.raises(TypeError):
        tasks.echo.enqueue(timezone.now())
    with pytest.raises(ValueError, match="JSON"):
        tasks.echo.enqueue(float("nan"))
    assert site.redis.keys() == []
    backend = type(task_backends["default"])
    for params in ({"OPTIONS": {"RETRY": 1}}, {"OPTIONS": {"RETRIES": -1}}, {"QUEUES": "mail"}, {"QUEUES": ["a,b"]}):
        with pytest.raises(ImproperlyConfigured, match=r"TASKS\['bad'\]"):
            backend("bad", params)


def test_without_time_zones_run_after_is_in_the_projects_zone(site, tasks):
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
        tasks.echo.using(run_after=datetime(2040, 1, 1, 9)).enqueue()
    assert site.redis.zrange("schedule", 0, -1, withscores=True)[0][1] == 2208988800


def test_capture_runs_tasks_with_no_redis(site, tasks):
    with capture(app) as jobs:
        good, bad, bad_later = tasks.echo.enqueue(1), tasks.fail.enqueue(), tasks.fail_later.enqueue()
        assert jobs.drain(raise_errors=False) == 3
        assert signals_of(tasks, bad_later) == ["READY", "RUNNING", "FAILED"]
        assert finished(good).return_value == [[1], {}]
        assert finished(bad).errors[0].exception_class is KeyError
    assert site.redis.keys() == []


def test_higher_priorities_run_first_and_a_result_knows_its_own(site, tasks):
    results = [tasks.echo.using(priority=priority).enqueue(priority) for priority in (-100, 0, 100, 7)]
    assert site.manage("forkfetch", "--burst", "--workers", 1).wait(60) == 0
    in_order = sorted(map(finished, results), key=lambda result: result.started_at)
    assert [result.task.priority for result in in_order] == [100, 7, 0, -100]
    assert tasks.echo.get_result(results[-1].id).task.priority == 7


def test_a_task_that_is_declared_with_a_priority_runs_with_another_backend_and_none(site, tasks):
    result = tasks.urgent.using(backend="patient", priority=0).enqueue()
    assert site.manage("forkfetch", "--burst").wait(60) == 0
    assert (finished(result).status, result.task.priority) == (TaskResultStatus.SUCCESSFUL, 0)
