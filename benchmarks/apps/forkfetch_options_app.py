"""The no-op job with one option or another. BENCH_OPTIONS names them."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from benchmarks.apps.work import KEEPS_RESULTS, OPTIONS, REDIS_URL, RESULT_TTL, ran
from forkfetch import App, Concurrency

TENANTS = 100

app = App(redis_url=REDIS_URL)
if "middleware" in OPTIONS:
    app.middleware(lambda job, call_next: call_next())


@app.job(
    result_ttl=RESULT_TTL if KEEPS_RESULTS else None,
    limits=[Concurrency(1000, key="tenant" if "key" in OPTIONS else None)] if "limit" in OPTIONS else [],
)
def noop(n: int, tenant: int) -> int:
    ran[n] = monotonic()
    return n


if "on_finish" in OPTIONS:
    # Here the hook stamps in the job's place, so the trial fails unless it hears of every one.
    @app.job
    def silent(n: int) -> None:
        pass

    @app.on_finish
    def stamp(job: Any, outcome: str) -> None:
        ran[job.args[0]] = monotonic()


def send_many(job: str, numbers: Iterable[int]) -> None:
    if "member" in OPTIONS:
        app.batch(noop.bind(n, n % TENANTS) for n in numbers)
    elif "jid" in OPTIONS:
        noop.enqueue_many(noop.using(jid=f"job-{n}").bind(n, n % TENANTS) for n in numbers)
    elif "on_finish" in OPTIONS:
        silent.enqueue_many((n,) for n in numbers)
    elif "never-repeated" in OPTIONS:
        noop.enqueue_many((n, n) for n in numbers)
    else:
        noop.enqueue_many((n, n % TENANTS) for n in numbers)
