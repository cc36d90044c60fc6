"""The no-op job in a Django project that has a database."""

from collections.abc import Iterable
from time import monotonic

import django

from benchmarks.apps.work import ran
from forkfetch.django import app


@app.job
def noop(n: int) -> None:
    ran[n] = monotonic()


def send_many(job: str, numbers: Iterable[int]) -> None:
    django.setup()
    noop.enqueue_many((n,) for n in numbers)
