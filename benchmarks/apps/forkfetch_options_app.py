"""The no-op job with one option or another. BENCH_OPTIONS names them."""

import os
from collections.abc import Iterable
from time import monotonic
from typing import Any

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


if "on_finish" in chosen:
    # Here the hook stamps in the job's place, so the trial fails unless it hears of every one.
    @app.job
    def silent(n: int) -> None:
        pass

    @app.on_finish
    def stamp(job: Any, outcome: str) -> None:
        ran[job.args[0]] = monotonic()


def send_many(job: str, numbers: Iterable[int]) -> None:
    if "member" in chosen:
        app.batch(noop.bind(n, n % TENANTS) for n in numbers)
    elif "jid" in chosen:
        noop.enqueue_many(noop.using(jid=f"job-{n}").bind(n, n % TENANTS) for n in numbers)
    elif "on_finish" in chosen:
        silent.enqueue_many((n,) for n in numbers)
    else:
        noop.enqueue_many((n, n % TENANTS) for n in numbers)
