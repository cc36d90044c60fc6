"""The async jobs that leave their worker as they found it."""

import asyncio

from chaos import terms
from chaos.app import PlannedFailure, app, recorded, succeed_awaiting, wait
from chaos.jobs import lock
from chaos.terms import Kind
from forkfetch import Concurrency


@app.job(result_ttl=86400)
async def awaiting(number: int) -> int:
    with recorded(Kind.ASYNC, number):
        await asyncio.sleep(0.02 if number % 5 == 0 else 0)
    return number


@app.job(result_ttl=86400, timeout=terms.AMPLE_TIMEOUT)
async def waiting(number: int) -> int:
    """It waits in a task of its own."""
    with recorded(Kind.ASYNC_WAITING, number) as run:
        await asyncio.create_task(wait(run, 2 * terms.SHUTDOWN_TIMEOUT if number % 100 == 0 else 0.05))
    return number


@app.job(retries=terms.RETRIES, backoff=lambda attempt, error: 0.05)
async def flaky(number: int) -> None:
    with recorded(Kind.ASYNC_FLAKY, number) as run:
        await wait(run, 0.01)
        if run.attempt <= terms.RETRIES:
            raise PlannedFailure


@app.job(limits=[Concurrency(terms.CONCURRENCY)])
async def limited(number: int) -> None:
    await succeed_awaiting(Kind.ASYNC_LIMITED, number, 0.02)


@app.job(queue="other", unique=lock("until_executed"))
async def until_executed(number: int) -> None:
    await succeed_awaiting(Kind.ASYNC_UNTIL_EXECUTED, number, 0.2 if number % 9 == 0 else 0.01)


@app.job(queue="other", unique=lock("while_executing", on_conflict="reschedule"))
async def while_executing(number: int) -> None:
    await succeed_awaiting(Kind.ASYNC_WHILE_EXECUTING, number, 0.02)
