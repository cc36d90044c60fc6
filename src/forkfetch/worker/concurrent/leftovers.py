"""Ending what one interrupted run has left working, and nothing of its neighbours'."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from forkfetch._fast import Run
from forkfetch.logs import output
from forkfetch.logs.logger import log_job
from forkfetch.system import lineages, portable
from forkfetch.system._table import JobTable
from forkfetch.worker import pools, threads
from forkfetch.worker.concurrent import ownership, spawning
from forkfetch.worker.concurrent.runners import Runner, Spawned
from forkfetch.worker.leftovers import GRACE, MAYBE_A_PROCESS, Leftovers
from forkfetch.worker.outcomes import why_interrupted

_SURVEY_PAUSE = 0.05
_LONG_GRACE = 5.0  # For what may be a neighbour's too, and for what a job starts to clean up after itself.


@dataclass
class _Survey:
    """By the run that started them. A process under None may be any run's."""

    threads: dict[Run, list[threading.Thread]]
    processes: dict[Spawned | None, set[int]]

    def processes_of(self, runner: Runner) -> set[int]:
        return self.processes.get(runner.spawned, set()) if runner.spawned else set()


def _working_thread(run: Run, own: list[threading.Thread]) -> threading.Thread | None:
    frames, package = sys._current_frames() if own else {}, threads.package_of_job(run)
    for thread in own:
        frame = frames.get(thread.ident or 0) if ownership.owner_of(thread) is run else None
        if frame and threads.does_work_of_its_starter(thread, threads.stack_of(frame), package):
            return thread
    return None


def _note_kill(spawned: Spawned, pids: set[int]) -> None:
    fresh = pids - spawned.killed
    spawned.killed |= fresh
    spawned.eldest_killed |= {pid for pid in fresh if portable.parent_of(pid) not in spawned.killed}


class RunLeftovers:
    def __init__(self, of_worker: Leftovers, busy: Callable[[], Collection[Runner]], table: JobTable) -> None:
        self._of_worker, self._busy, self._table = of_worker, busy, table
        self._ending = 0  # How many runs are in `end`.
        self._next: asyncio.Future[_Survey] | None = None
        # The runs that go on though they were interrupted: when, and when their processes are next killed.
        self._late: dict[Runner, tuple[Run, float, float]] = {}
        self._next_look: asyncio.Handle | None = None

    def note_interrupted(self, runner: Runner, run: Run) -> None:
        """A thread is likely to be waiting for its process. A task is cancelled, and has a moment to stop its own."""
        now = time.monotonic()
        self._late[runner] = run, now, now if runner.is_late else now + GRACE
        self._next_look = self._next_look or asyncio.get_running_loop().call_soon(self._kill_for_late_runs)

    def _kill_for_late_runs(self) -> None:
        now, due = time.monotonic(), {}
        for runner, (run, since, kill_at) in list(self._late.items()):
            if runner.executor.current is not run or not runner.row.interrupted:
                del self._late[runner]
            elif now >= kill_at:
                self._late[runner] = run, since, since + _LONG_GRACE
                if runner.spawned:
                    due[runner.spawned] = runner, run
        loop = asyncio.get_running_loop()
        self._next_look = loop.call_later(_SURVEY_PAUSE, self._kill_for_late_runs) if self._late else None

        def find() -> set[int]:
            found, doomed = self._processes(), set()
            for spawned in due.keys() & found.keys():
                runner, run = due[spawned]
                if fresh := found[spawned] - killed:
                    run.is_unaware_of_kill |= runner.is_late
                    _note_kill(spawned, fresh)
                    doomed |= fresh
            killed.update(doomed)
            return doomed

        killed: set[int] = set()
        if due:
            with spawning.lock:  # Or what a job starts to clean up, the moment that it wakes, would be killed too.
                spawning.stop_refilling_pools(due)
                lineages.kill_all(find)

    def _processes(self) -> dict[Spawned | None, set[int]]:
        if portable.can_list_processes():
            pids = self._of_worker.of_jobs()
        else:
            started = [spawned for runner in self._busy() if (spawned := runner.spawned)]
            pids = {pid for each in started for pid in list(each.pids) if lineages.branch_of(pid) == each.branch}
        return spawning.by_owner(pids, self._busy(), {os.getpid(), *pools.helper_processes()})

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
        survey, self._next = _Survey({}, self._processes()), None
        for thread in threading.enumerate():
            if (owner := ownership.owner_of(thread)) is not None:
                survey.threads.setdefault(owner, []).append(thread)
        future.set_result(survey)

    async def kill_own_processes(self, runner: Runner) -> None:
        deadline = time.monotonic() + GRACE
        while (own := (await self._survey()).processes_of(runner)) and time.monotonic() < deadline:
            self._kill(runner, own)

    @staticmethod
    def _kill(runner: Runner, pids: set[int]) -> None:
        if runner.spawned:
            _note_kill(runner.spawned, pids)
            spawning.stop_refilling_pools([runner.spawned])
        lineages.kill_all(pids.copy)

    async def end(self, runner: Runner, run: Run) -> None:
        """Returns once nothing is left. Until then the run keeps its job, and in time counts as stuck."""
        output.unlock()
        began, is_stuck = time.monotonic(), False
        cancelled: set[object] = set()
        self._ending += 1
        while True:
            survey = await self._survey()
            own, unknown = survey.processes_of(runner), survey.processes.get(None, set())
            tasks = {task for task in runner.tasks or () if not task.done()}
            # A neighbour may be waiting for one of these, as for the name lookup that aiohttp shares.
            if self._ending == len(self._busy()):
                own |= unknown
                if fresh := tasks - cancelled:
                    cancelled |= {task for task in fresh if task.cancel()}
                    self._replace_worker(run, "tasks")
            if own & unknown or (runner.spawned and runner.spawned.eldest_killed - runner.spawned.awaited):
                self._replace_worker(run, "processes")
            if own:
                self._kill(runner, own)
            if thread := _working_thread(run, survey.threads.get(run, [])):
                working, grace = f"the thread {thread.name!r}", GRACE
            elif runner.spawned and not portable.can_list_processes():  # Only its worker's end is sure to stop them.
                working, grace = MAYBE_A_PROCESS, 0
            elif tasks or own or unknown:
                working, grace = "a task" if tasks else "a process" if own else MAYBE_A_PROCESS, _LONG_GRACE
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
