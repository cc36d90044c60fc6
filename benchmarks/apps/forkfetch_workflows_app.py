"""Batches with their join, and the kinds of job that a cancel can meet."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from benchmarks.apps.work import REDIS_URL, join, ran
from forkfetch import App, Job, current_job

app = App(redis_url=REDIS_URL)


@app.job
def noop(n: int) -> None:
    ran[n] = monotonic()


@app.job(result_ttl=3600)
def echo(n: int) -> int:
    ran[n] = monotonic()
    return n


@app.job(result_ttl=3600)
def join_results() -> None:
    batch = current_job().batch
    assert batch is not None
    join(batch.results())


JOBS: dict[str, Job[[int], Any]] = {"noop": noop, "echo": echo}


def send_many(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].enqueue_many((n,) for n in numbers)


def send_named(job: str, numbers: Iterable[int]) -> None:
    JOBS[job].enqueue_many(JOBS[job].using(jid=f"job-{n}").bind(n) for n in numbers)


def fan_out(job: str, numbers: Iterable[int]) -> None:
    """The measures find the batch and its callback by these names."""
    bind = JOBS[job].bind
    app.batch((bind(n) for n in numbers), then=join_results.using(jid="join").bind(), id="fan-out")
