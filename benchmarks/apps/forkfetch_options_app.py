"""The no-op job with one option or another. BENCH_OPTIONS names them."""

import os
from collections.abc import Iterable
from time import monotonic

from benchmarks.apps.work import REDIS_URL, ran
from forkfetch import App, Concurrency

TENANTS = 100

chosen = os.environ["BENCH_OPTIONS"].split()
app = App(redis_url=REDIS_URL)
if "middleware" in chosen:
    app.middleware(lambda job, call_next: call_next())


@app.job(
    result_ttl=600 if "result" in chosen else None,
    limits=[Concurrency(1000, key="tenant" if "key" in chosen else None)] if "limit" in chosen else [],
)
def noop(n: int, tenant: int) -> int:
    ran[n] = monotonic()
    return n


def send_many(job: str, numbers: Iterable[int]) -> None:
    noop.enqueue_many((n, n % TENANTS) for n in numbers)
