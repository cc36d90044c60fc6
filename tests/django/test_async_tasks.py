"""Django's tasks from many coroutines at once."""

import asyncio
import importlib

import pytest
from asgiref.sync import async_to_sync

from forkfetch import EnqueueError
from forkfetch.testing import capture

django_tasks = pytest.importorskip("django.tasks", reason="It came with Django 6.")


@pytest.fixture
def tasks(site):
    return importlib.import_module("shop.tasks")


@async_to_sync
async def together(calls):
    return await asyncio.gather(*calls, return_exceptions=True)


def test_many_tasks_share_round_trips_and_each_has_its_own_outcome(site, tasks):
    def round_trips():
        return site.redis.info("stats")["total_writes_processed"]

    site.redis.lpush("forkfetch:result:taken", "by another program")
    before = round_trips()
    *results, invalid = together([*map(tasks.echo.aenqueue, range(200)), tasks.echo.aenqueue({1})])
    *found, missing, taken = together(map(tasks.echo.aget_result, [*(each.id for each in results), "nobody", "taken"]))
    assert round_trips() - before < 200  # One at a time they would take 800.
    assert [each.args for each in found] == [[n] for n in range(200)] and found == results
    assert isinstance(invalid, TypeError) and isinstance(missing, django_tasks.exceptions.TaskResultDoesNotExist)
    assert "WRONGTYPE" in str(taken)
    assert tasks.Note.objects.filter(text="READY").count() == len(site.queued()) == 200


def test_a_full_redis_refuses_each_task(site, tasks):
    site.redis.config_set("maxmemory", 1)
    try:
        errors = together(map(tasks.echo.aenqueue, range(20)))
    finally:
        site.redis.config_set("maxmemory", 0)
    assert {(type(error), str(error)[:20]) for error in errors} == {(EnqueueError, "Nothing was enqueued")}
    assert site.queued() == []


def test_in_capture_and_with_a_hook_that_uses_the_database(site, tasks, monkeypatch):
    app = importlib.import_module("forkfetch.django").app
    monkeypatch.setattr(app._registry, "on_enqueue", [lambda job: tasks.Note.objects.create(topic="hook")])
    with capture(app) as jobs:
        [result] = together([tasks.echo.aenqueue(1)])
        jobs.drain()
        async_to_sync(result.arefresh)()
    assert result.return_value == [[1], {}]
    assert tasks.Note.objects.filter(topic="hook").count() == 1
    assert site.redis.keys() == []


def test_the_methods_of_a_subclass_are_called(site, tasks):
    calls = []

    class Logging(type(django_tasks.task_backends["default"])):
        def enqueue(self, task, args, kwargs):
            calls.append("enqueue")
            return super().enqueue(task, args, kwargs)

        def get_result(self, result_id):
            calls.append("get_result")
            return super().get_result(result_id)

    backend = Logging("default", django_tasks.task_backends.settings["default"])
    result = async_to_sync(backend.aenqueue)(tasks.echo, (1,), {})
    assert async_to_sync(backend.aget_result)(result.id) == result
    assert calls == ["enqueue", "get_result"]
