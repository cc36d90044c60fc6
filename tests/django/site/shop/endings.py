"""Jobs to cancel, and the on_finish hooks that HOOKS names."""

import os
import threading

from asgiref.sync import sync_to_async
from django.db import transaction

from forkfetch.django import app
from shop.jobs import select
from shop.models import Note

job = app.job(result_ttl=60)


@job
def sleep_in_a_transaction():
    with transaction.atomic():
        Note.objects.create(topic="uncommitted")
        select("pg_sleep(60)")


@job
async def sleep_in_an_async_transaction():
    await sync_to_async(sleep_in_a_transaction)()


def query_and_tell(path):
    open(path, "w").close()
    try:
        select("1")
    except BaseException as error:
        with open(path, "w") as file:
            file.write(type(error).__name__)
        raise


@job
async def wait_for_the_pool(path: str):
    try:
        await sync_to_async(query_and_tell)(path)
    finally:
        open(f"{path}-cancelled", "w").close()


def record_and_leave_a_transaction_open(job, outcome):
    Note.objects.create(topic="plain hook", text=outcome)
    transaction.atomic().__enter__()
    Note.objects.create(topic="uncommitted")


async def record_later(job, outcome):
    await Note.objects.acreate(topic="async hook", text=outcome)


async def leave_a_transaction_open(job, outcome):
    await sync_to_async(transaction.atomic().__enter__)()
    await Note.objects.acreate(topic="uncommitted")


@job
def hold_a_thread():
    threading.Event().wait()


hooks = {"plain": record_and_leave_a_transaction_open, "async": record_later, "untidy": leave_a_transaction_open}
for name in os.environ.get("HOOKS", "").split():
    app.on_finish(hooks[name])
