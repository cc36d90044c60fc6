"""Ending what one interrupted run has left working, and nothing of its neighbours'."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from forkfetch._fast import Run
from forkfetch.logs import output
from forkfetch.logs.logger import log_job
from forkfetch.system import lineages, portable
from forkfetch.system._table import JobTable
from forkfetch.worker import threads
from forkfetch.worker.concurrent import ownership
from forkfetch.worker.concurrent.runners import Runner
from forkfetch.worker.leftovers import GRACE, Leftovers
from forkfetch.worker.outcomes import why_interrupted

_SURVEY_PAUSE = 0.05
_LONG_GRACE = 5.0  # For what may be a neighbour's too.


@dataclass
class _Survey:
    """By the run that started them. A process under None may be any run's."""

    threads: dict[Run, list[threading.Thread]]
    processes: dict[Run | None, set[int]]


def _owner_of_process(pid: int, among: set[int]) -> Run | None:
    while pid in among:
        if (owner := ownership.owner_of_process(pid)) is not None:
            return owner
        pid = portable.parent_of(pid)
    return None


def _working_thread(run: Run, own: list[threading.Thread]) -> threading.Thread | None:
    frames, package = sys._current_frames() if own else {}, threads.package_of_job(run)
    for thread in own:
        frame = frames.get(thread.ident or 0) if ownership.owner_of(thread) is run else None
        if frame and threads.does_work_of_its_starter(thread, threads.stack_of(frame), package):
            return thread
    return None


class RunLeftovers:
    def __init__(self, of_worker: Leftovers, count_runs: Callable[[], int], table: JobTable) -> None:
        self._of_worker, self._count_runs, self._table = of_worker, count_runs, table
        self._ending = 0  # How many runs are in `end`.
        self._next: asyncio.Future[_Survey] | None = None

    async def _survey(self) -> _Survey:
        """The next one, which all the runs that are waiting share, since thousands may time out together."""
        while True:
            if self._next is None:
                loop = asyncio.get_running_loop()
                self._next = loop.create_future()
                loop.call_later(_SURVEY_PAUSE, self._make_survey, self._next)
            with contextlib.suppress(asyncio.CancelledError):  # Some job cancels every task that it finds.
                return await asyncio.shield(self._next)

    def _make_survey(self, future: asyncio.Future[_Survey]) -> None:
        survey, self._next = _Survey({}, {}), None
        for thread in threading.enumerate():
            if (owner := ownership.owner_of(thread)) is not None:
                survey.threads.setdefault(owner, []).append(thread)
        for pid in (pids := self._of_worker.of_jobs()):
            survey.processes.setdefault(_owner_of_process(pid, pids), set()).add(pid)
        future.set_result(survey)

    async def kill_own_processes(self, run: Run) -> None:
        deadline = time.monotonic() + GRACE
        while (own := (await self._survey()).processes.get(run)) and time.monotonic() < deadline:
            lineages.kill_all(own.copy)

    async def end(self, runner: Runner, run: Run) -> None:
        """Returns once nothing is left. Until then the run keeps its job, and in time counts as stuck."""
        output.unlock()
        began, is_stuck = time.monotonic(), False
        cancelled: set[object] = set()
        self._ending += 1
        while True:
            survey = await self._survey()
            own, unknown = survey.processes.get(run, set()), survey.processes.get(None, set())
            tasks = {task for task in runner.tasks or () if not task.done()}
            # A neighbour may be waiting for one of these, as for the name lookup that aiohttp shares.
            if self._ending == self._count_runs():
                own |= unknown
                if fresh := tasks - cancelled:
                    cancelled |= {task for task in fresh if task.cancel()}
                    self._replace_worker(run, "tasks")
            if own:
                lineages.kill_all(own.copy)
                self._replace_worker(run, "processes")
            if thread := _working_thread(run, survey.threads.get(run, [])):
                working, grace = f"the thread {thread.name!r}", GRACE
            elif tasks or own or unknown:
                working, grace = "a task" if tasks else "a process" if own else "what may be its process", _LONG_GRACE
            else:
                break
            if not is_stuck and time.monotonic() > began + grace:
                log_job(logging.WARNING, run.job, "%s and left %s working", why_interrupted(run), working)
                is_stuck = True
                runner.row.mark_stuck(True)
        self._ending -= 1
        runner.row.mark_stuck(False)

    def _replace_worker(self, run: Run, ended: str) -> None:
        """The app may have kept one of them for later jobs."""
        if not self._table.halted:
            self._table.halt()
            message = "%s, so the %s that it had left were ended, and its worker is replaced"
            log_job(logging.INFO, run.job, message, why_interrupted(run), ended)
