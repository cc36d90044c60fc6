import asyncio
import os
import time

from django.dispatch import receiver
from django.tasks import signals, task

from shop.models import Note


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def record(task_result, **_):
    Note.objects.create(topic=task_result.id, text=task_result.status)


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(queue_name="mail")
async def count_later(topic):
    await asyncio.sleep(0)
    return await Note.objects.filter(topic=topic).acount()


@task
def fail():
    raise KeyError("missing")


@task
async def fail_later():
    raise KeyError("missing")


@task
def return_a_set():
    return {1}


@task(takes_context=True)
def describe(context, word):
    result = context.task_result
    return [context.attempt, result.status, result.args, result.task.name]


@task(takes_context=True, backend="patient")
def hang_once(context):
    time.sleep(60 if context.attempt == 1 else 0)
    return context.attempt


@task
def wait_for_note(topic):
    while not Note.objects.filter(topic=topic).exists():
        time.sleep(0.01)


@task
def crash():
    os._exit(1)
