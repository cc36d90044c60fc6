"""using(on_commit=...), and capture inside a test's transaction."""

import contextlib

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import TestCase

from forkfetch.testing import capture

WAYS = {
    "enqueue": lambda job, value: job.enqueue(value),
    "aenqueue": lambda job, value: async_to_sync(job.aenqueue)(value),
    "enqueue_many": lambda job, value: job.enqueue_many([(value,)]),
}


@contextlib.contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def sent(site):
    return [job["args"][0] for job in site.queued("mail")]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_job_is_encoded_at_once_pushed_at_commit_and_never_after_a_rollback(site, shop, way):
    job, value = shop.send.using(on_commit=True), ["as it was"]
    with rolled_back():
        way(job, "rolled back")
    with transaction.atomic():
        way(job, value)
        value.append("changed")
        with rolled_back():
            way(job, "savepoint")
        with pytest.raises(TypeError, match="'value'"):
            way(job, {"a set"})
        assert sent(site) == []
    way(job, "no transaction")
    assert sent(site) == [["as it was"], "no transaction"]


def test_an_alias_names_the_transaction_to_wait_for(site, shop):
    with transaction.atomic("other"):
        shop.send.using(on_commit="other").enqueue("other")
        with transaction.atomic():
            shop.send.using(on_commit=True).enqueue("default")
        assert sent(site) == ["default"]
    assert sent(site) == ["default", "other"]


def test_drained_jobs_share_the_tests_transaction(site, shop):
    with rolled_back(), capture(shop.app) as jobs:
        with TestCase.captureOnCommitCallbacks(execute=True):
            shop.write.using(on_commit=True).enqueue("drained")
            assert jobs.enqueued == []
        assert jobs.drain() == 1
        assert shop.Note.objects.get().topic == "drained"
    assert not shop.Note.objects.exists()
    assert site.redis.keys() == []
