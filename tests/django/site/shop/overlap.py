"""Jobs for workers that run many at once. Only the masters that include this have its middleware and hooks."""

import asyncio
import os
import sys
import threading

from asgiref.sync import sync_to_async
from django.core.cache import caches
from django.db import connection, transaction

from forkfetch.django import app
from shop.jobs import select
from shop.models import Note

job = app.job(result_ttl=60, retries=0)
background = set()


async def gate(name):
    while not os.path.exists(f"gate-{name}"):
        await asyncio.sleep(0.01)


@job
def transact(topic: str, fail: bool):
    """Stays in its transaction until the test releases lock 1."""
    with transaction.atomic():
        Note.objects.create(topic=topic)
        seen = Note.objects.filter(topic__startswith="inside").count()
        select("pg_advisory_xact_lock_shared(1)")
        if fail:
            raise ValueError(topic)
    cache = caches["default"]
    cache.uses = getattr(cache, "uses", 0) + 1
    return {"seen": seen, "session": select("pg_backend_pid()"), "cache": id(cache), "cache_uses": cache.uses}


@job
async def atransact(topic: str, fail: bool):
    return await sync_to_async(transact)(topic, fail)


@job
def return_an_awaitable():
    return Note.objects.acount()


@job
async def leave_a_transaction_open():
    await sync_to_async(transaction.atomic().__enter__)()
    await Note.objects.acreate(topic="uncommitted")


@job
async def leave_a_task():
    async def write_later():
        await gate("later")
        await Note.objects.acreate(topic="outlived")

    background.add(asyncio.create_task(write_later()))


@app.job(result_ttl=60, retries=0, timeout=0.5)
async def catch_a_timeout_in_a_query():
    try:
        await sync_to_async(select)("pg_sleep(60)")
    except asyncio.CancelledError:
        return await sync_to_async(select)("'caught' FROM pg_sleep(0.2)")  # Longer than between two cancellations.


@job
async def idle(name: str):
    await gate(name)


@job
async def count_threads():
    return sum("django" in thread.name or "ThreadPool" in thread.name for thread in threading.enumerate())


@job
def borrowed_from_the_pool():
    stats = connection.pool.get_stats()
    return stats["pool_size"] - stats["pool_available"]


@job
async def wrapped(name: str, fail: bool):
    open(f"gate-started-{name}", "w").close()
    await gate(name)
    if fail:
        raise ValueError(name)


def in_a_transaction(job, call_next):
    if job.name != wrapped.name:
        return call_next()
    with transaction.atomic():
        Note.objects.create(topic=f"before {job.args[0]}")
        result = call_next()
        Note.objects.create(topic=f"after {job.args[0]}")
    return result


async def pass_through(job, call_next):
    return await call_next()


def record_error(job, error):
    Note.objects.create(topic="on_error")


async def record_death(job, error):
    await Note.objects.acreate(topic="on_dead")


if "forkfetch" in sys.argv:
    app.on_worker_start(lambda: select("1"))
    app.on_error(record_error)
    app.on_dead(record_death)
    if os.environ.get("ASYNC_MIDDLEWARE"):
        app.middleware(pass_through)
    app.middleware(in_a_transaction)
