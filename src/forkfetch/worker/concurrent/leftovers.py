"""Ending what one interrupted run has left working, and nothing of its neighbours'."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from forkfetch._fast import Run
from forkfetch.runtime import marks, output, system
from forkfetch.runtime._progress import ProgressTable
from forkfetch.runtime.logs import log_job
from forkfetch.worker import threads
from forkfetch.worker.concurrent import ownership
from forkfetch.worker.concurrent.runners import Runner
from forkfetch.worker.leftovers import GRACE, Leftovers

_SURVEY_PAUSE = 0.05


@dataclass
class _Survey:
    """By the run that started them. A process under None may be any run's."""

    threads: dict[Run, list[threading.Thread]]
    processes: dict[Run | None, set[int]]


def _owner_of_process(pid: int, among: set[int]) -> Run | None:
    while pid in among:
        if (owner := ownership.owner_of_process(pid)) is not None:
            return owner
        pid = system.parent_of(pid)
    return None


def _working_thread(run: Run, own: list[threading.Thread]) -> threading.Thread | None:
    frames, package = sys._current_frames() if own else {}, threads.package_of_job(run)
    for thread in own:
        frame = frames.get(thread.ident or 0) if ownership.owner_of(thread) is run else None
        if frame and threads.does_work_of_its_starter(thread, [f for f, _ in traceback.walk_stack(frame)], package):
            return thread
    return None


class RunLeftovers:
    """`is_alone` says whether the worker has one run only."""

    def __init__(self, of_worker: Leftovers, is_alone: Callable[[], bool], table: ProgressTable) -> None:
        self._of_worker, self._is_alone, self._table = of_worker, is_alone, table
        self._next: asyncio.Future[_Survey] | None = None

    async def _survey(self) -> _Survey:
        """The next one, which all the runs that are waiting share, since thousands may time out together."""
        if self._next is None:
            loop = asyncio.get_running_loop()
            self._next = loop.create_future()
            loop.call_later(_SURVEY_PAUSE, self._make_survey, self._next)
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
            marks.kill_all(own.copy)

    async def end(self, runner: Runner, run: Run) -> None:
        """Returns once nothing is left. Until then the run keeps its job, and soon counts as stuck."""
        output.unlock()
        deadline, is_stuck = time.monotonic() + GRACE, False
        cancelled: set[object] = set()
        while True:
            survey, working = await self._survey(), None
            own, unknown = survey.processes.get(run, set()), survey.processes.get(None, set())
            if own := own | unknown if self._is_alone() else own:
                marks.kill_all(own.copy)
            tasks = {task for task in runner.tasks or () if not task.done()}
            for task in tasks - cancelled:
                task.cancel()
            if (tasks or own) and not self._table.halted:  # The app may have kept one for later jobs.
                self._table.halt()
                message = "it timed out, so the %s that it had left were ended, and its worker is replaced"
                log_job(logging.INFO, run.job, message, "tasks" if tasks else "processes")
            cancelled |= tasks
            if thread := _working_thread(run, survey.threads.get(run, [])):
                working = f"the thread {thread.name!r}"
            elif tasks or own or unknown:
                working = "a task" if tasks else "a process" if own else "what may be its process"
            if working is None:
                break
            if not is_stuck and time.monotonic() > deadline:
                log_job(logging.WARNING, run.job, "it ran past its timeout and left %s working", working)
                runner.row.mark_stuck(is_stuck := True)
        runner.row.mark_stuck(False)
