"""The jobs that time out, or start threads and processes. What they start works on unless something stops it."""

import asyncio
import multiprocessing
import shlex
import subprocess

from chaos import terms
from chaos.app import app, recorded, wait
from chaos.journal import RunId
from chaos.terms import Kind
from chaos.working import STEP, command, work
from forkfetch import Concurrency, Requeue, current_job

timed_job = app.job(
    timeout=terms.TIMEOUT, retries=terms.TIMEOUT_RETRIES, backoff=lambda attempt, error: 0.05, limits=[Concurrency(1)]
)


def _heeds_stopping(run: RunId) -> bool:
    """Nothing interrupts a thread. Few run on regardless, since each keeps its kind's one permit for seconds."""
    return bool(run.lane) and (run.attempt > 1 or run.job % 3 > 0)


def _work_until_stopping(run: RunId) -> None:
    while not current_job().stopping:
        work(run, STEP)
    if run.attempt > 1 or run.job % 3 == 1:  # The others return late, which is a success.
        raise Requeue


@timed_job
def timeout(number: int) -> None:
    with recorded(Kind.TIMEOUT, number) as run:
        (_work_until_stopping if _heeds_stopping(run) else work)(run)


@timed_job
async def timeout_awaiting(number: int) -> None:
    """Half leave a task behind, since it is shielded from their cancellation."""
    with recorded(Kind.TIMEOUT_AWAITING, number) as run:
        await (asyncio.shield(wait(run)) if number % 2 else wait(run))


@timed_job
async def timeout_blocking(number: int) -> None:
    with recorded(Kind.TIMEOUT_BLOCKING, number) as run:
        work(run)


@timed_job
async def timeout_in_thread(number: int) -> None:
    """Half of the threads end soon after the timeout, and the others only with their worker."""
    with recorded(Kind.TIMEOUT_IN_THREAD, number) as run:
        await asyncio.to_thread(work, run, terms.TIMEOUT + (0.2 if number % 2 else 2))


@timed_job
def timeout_in_shell(number: int) -> None:
    """With a second command the shell forks the first, which `subprocess.run` then does not kill."""
    with recorded(Kind.TIMEOUT_IN_SHELL, number) as run:
        line = f"{shlex.join(command(run))}; true"
        if not _heeds_stopping(run):
            subprocess.run(line, shell=True, check=True)
        subprocess.Popen(line, shell=True)
        _work_until_stopping(run)
        raise Requeue  # What a success leaves working is its own affair.


def _seconds(number: int) -> float:
    return 2 * terms.SHUTDOWN_TIMEOUT if number % 4 == 0 else 0.3


@app.job(queue="other", retries=0, limits=[Concurrency(terms.CONCURRENCY)])
def subprocesses(number: int) -> None:
    with recorded(Kind.SUBPROCESSES, number) as run:
        children = [subprocess.Popen(command(run), start_new_session=apart) for apart in (False, True)]
        work(run, _seconds(number))
        for child in children:
            child.terminate()
            child.wait()


@app.job(queue="other", retries=0)
def pool(number: int) -> None:
    """Leaving the block sends TERM to one process that is busy and one that is idle, and waits for both."""
    with recorded(Kind.POOL, number) as run, multiprocessing.Pool(2) as processes:
        processes.apply_async(work, (run,))
        work(run, _seconds(number))
