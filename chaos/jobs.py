"""The app that the fleet runs. Each job takes its own number, and records its start and its end."""

import os
import signal
import time

from chaos import terms
from chaos.journal import Event, Journal
from chaos.terms import Kind
from forkfetch import App, Concurrency, Rate, Unique, current_job
from forkfetch.runtime import system

app = App(max_dead=10**9)
journal = Journal(os.environ["CHAOS_JOURNAL"], int(os.environ["CHAOS_WRITER"]))

if os.environ.get("CHAOS_FAR"):  # As on a host of its own, where only the heartbeat tells who is alive.
    system.pid_space = lambda: None


class PlannedFailure(Exception):
    pass


def work(kind: Kind, number: int, seconds: float = 0) -> None:
    journal.add(Event.STARTED, kind, number, 1)
    if seconds:
        time.sleep(seconds)
    journal.add(Event.SUCCEEDED, kind, number, 1)


def fail_until(last_failure: int, kind: Kind, number: int) -> None:
    attempt = current_job().attempt
    journal.add(Event.STARTED, kind, number, attempt)
    if attempt <= last_failure:
        journal.add(Event.FAILED, kind, number, attempt)
        raise PlannedFailure
    journal.add(Event.SUCCEEDED, kind, number, attempt)


@app.job
def fast(number: int) -> None:
    work(Kind.FAST, number)


@app.job
def slow(number: int) -> None:
    work(Kind.SLOW, number, 2 * terms.SHUTDOWN_TIMEOUT if number % 10 == 0 else 0.1)


@app.job(queue="other", retries=terms.RETRIES, backoff=lambda attempt, error: 0.05)
def flaky(number: int) -> None:
    fail_until(terms.RETRIES, Kind.FLAKY, number)


@app.job(retries=terms.RETRIES, backoff=lambda attempt, error: 0.05)
def doomed(number: int) -> None:
    fail_until(terms.RETRIES + 1, Kind.DOOMED, number)


@app.job(queue="other", unique=Unique(key=lambda number: number % terms.UNIQUE_KEYS))
def unique(number: int) -> None:
    work(Kind.UNIQUE, number, 0.01)


@app.job(queue="other", limits=[Concurrency(terms.CONCURRENCY)])
def limited(number: int) -> None:
    work(Kind.LIMITED, number, 0.02)


# A fetch cannot admit a job whose key is a function's, so this one asks.
@app.job(limits=[Rate(terms.RATE, per=terms.RATE_PERIOD), Concurrency(1000, key=lambda number: number % 7)])
def rated(number: int) -> None:
    work(Kind.RATED, number)


@app.job(result_ttl=86400, limits=[Concurrency(1000)])
def tracked(number: int) -> int:
    work(Kind.TRACKED, number)
    return number


@app.job
def delayed(number: int) -> None:
    work(Kind.DELAYED, number)


@app.job
def poison(number: int) -> None:
    journal.add(Event.STARTED, Kind.POISON, number, 1)
    os.kill(os.getpid(), signal.SIGKILL)
