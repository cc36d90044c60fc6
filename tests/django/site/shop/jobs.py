import contextlib
import os
import sys
import threading
import time

from asgiref.sync import sync_to_async
from django.core.cache import caches
from django.db import connection, transaction

from forkfetch.django import app
from shop.models import Note


def select(expression, *values):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {expression}", values)
        return cursor.fetchone()[0]


inherited = [select("pg_backend_pid()")] if "forkfetch" in sys.argv else []


@app.before_fork
def use_the_database_in_the_master():
    inherited.append(select("pg_backend_pid()"))


@app.job(result_ttl=60, retries=0)
def read_own_value(value: str, together: int):
    """Waits until so many jobs of its round are running, each in a worker of its own."""
    round_name = value.partition(":")[0]
    select("set_config('shop.value', %s, false)", value)
    Note.objects.create(topic=round_name)
    while Note.objects.filter(topic=round_name).count() < together:
        time.sleep(0.01)
    session = select("pg_backend_pid()")
    assert session not in inherited
    return {"value": select("current_setting('shop.value')"), "worker": os.getpid(), "session": session}


@app.job(result_ttl=60, retries=0)
def look_around():
    queries = len(connection.queries)
    cache = caches["default"]
    cache.jobs_seen = getattr(cache, "jobs_seen", 0) + 1
    return {"session": select("pg_backend_pid()"), "queries": queries, "cache_uses": cache.jobs_seen}


@app.job(result_ttl=60, retries=0)
async def count_notes() -> int:
    return await Note.objects.acount()


@app.job(result_ttl=60, retries=0)
def write(topic: str):
    Note.objects.create(topic=topic)


@app.job(result_ttl=60)
def leave_a_transaction_open():
    transaction.atomic().__enter__()
    Note.objects.create(topic="uncommitted")


@app.job(result_ttl=60, retries=0, timeout=0.5)
def hang_in_a_query(atomic: bool):
    with transaction.atomic() if atomic else contextlib.nullcontext():
        select("pg_sleep(5)")


@app.job(result_ttl=60, retries=0, timeout=0.5)
async def hang_in_an_async_query():
    await sync_to_async(select)("pg_sleep(60)")


@app.job(result_ttl=60, retries=0, timeout=0.5)
async def start_a_query_after_the_timeout():
    timed_out = threading.Event()

    def query_late():
        select("1")
        timed_out.wait()
        time.sleep(0.1)  # Past a first cancellation.
        select("pg_sleep(60)")

    try:
        await sync_to_async(query_late)()
    finally:
        timed_out.set()


@app.job(queue="mail")
def send(value):
    pass


@app.job(result_ttl=60)
async def do_nothing():
    pass
