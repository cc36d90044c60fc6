"""The moves that a master makes for its own workers: after one has died, and while one runs a slow job."""

import math
import time
from collections import deque
from functools import partial

from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.moving_child import MovingChild, Task
from forkfetch.master.slices import for_a_slice
from forkfetch.master.worker_handle import WorkerHandle
from forkfetch.master.workers import Workers
from forkfetch.protocol import cleanup
from forkfetch.protocol.cleanup import Remains
from forkfetch.protocol.keys import SUSPECTS_SESSION
from forkfetch.redis import Connection
from forkfetch.system.process_context import ProcessContext

SLOW_FETCH = 0.05


def _ending(*ended: Remains) -> Task:
    return Task(partial(cleanup.end_sessions, ended))


def _last_fetch(workers: tuple[WorkerHandle, ...]) -> float:
    return max((job.fetched_at for each in workers if each.unsettled for job in each.unsettled.jobs), default=math.inf)


class Cleanups:
    def __init__(self, context: ProcessContext, workers: Workers, forker: Forker) -> None:
        self.context = context
        self.workers = workers
        self.child = MovingChild("cleanup", context, forker)
        self.requeued = 0
        self._endings: dict[tuple[WorkerHandle, ...], Task] = {}
        self._strays: dict[str, Task] = {}
        # By worker: the session and fetch that were last settled, and the task that does so.
        self._slow_fetches: dict[WorkerHandle, tuple[tuple[str, int], Task]] = {}
        self._rotation = deque(workers.all)

    @property
    def owed(self) -> int:
        """How many sessions are still to be emptied."""
        return len(self._strays) + sum(worker.unsettled is not None for worker in self.workers.all)

    def note_sessions(self, serials: list[str]) -> None:
        """A stray is one that Redis has and no worker does: opened by a late request, or restored by a failover."""
        ours = {worker.slot.serial for worker in self.workers.all if worker.alive or worker.unsettled}
        if self.workers.has_suspects:
            ours.add(SUSPECTS_SESSION)
        for serial in set(serials) - ours - self._strays.keys():
            self._strays[serial] = _ending(Remains(self.context.session(serial)))

    def _plan_endings(self) -> None:
        """The jobs of workers that each ran many are in order only if they go back together."""
        self._endings = {workers: task for workers, task in self._endings.items() if task.needs_child}
        planned = {worker for workers in self._endings for worker in workers}
        owing = [worker for worker in self.workers.all if worker.unsettled and worker not in planned]
        for workers in [tuple(owing)] if owing and self.context.settings.is_concurrent else zip(owing):
            self._endings[workers] = _ending(*(worker.unsettled for worker in workers if worker.unsettled))

    def settle_dead_workers(self, connection: Connection) -> float:
        """What was fetched last goes back first, so that the earliest ends up in front."""
        held_up = False

        def settle(workers: tuple[WorkerHandle, ...]) -> None:
            nonlocal held_up
            if not held_up and self.child.carry_out(self._endings[workers], connection):
                self.requeued += self._endings.pop(workers).count or 0
                for worker in workers:
                    worker.unsettled = None
            else:  # In a stop the order matters more than one job's wait.
                held_up = self.context.shared.master_state.stopping

        self._plan_endings()
        return for_a_slice(sorted(self._endings, key=_last_fetch, reverse=True), settle)

    def settle_strays(self, connection: Connection) -> float:
        def settle(serial: str) -> None:
            if self.child.carry_out(self._strays[serial], connection):
                del self._strays[serial]

        return for_a_slice(list(self._strays), settle)

    def settle_slow_fetches(self, connection: Connection) -> float:
        def settle(worker: WorkerHandle) -> None:
            self._rotation.rotate(-1)  # The next slice starts where this one ends.
            if worker.alive and not worker.idle and worker.slot.table.count > 1:
                self._settle_slow_fetch(worker, connection)
            elif worker.alive and time.monotonic() > worker.answer_due_at:
                self._give_back_unread(worker, connection)

        return for_a_slice(list(self._rotation), settle) if not self.context.settings.is_concurrent else math.inf

    def _give_back_unread(self, worker: WorkerHandle, connection: Connection) -> None:
        """Redis hands a job to a worker that is watching even if that has been stopped since."""
        session = self.context.session(worker.slot.serial)
        if not worker.slot.table.count and session.holds_jobs(connection):
            worker.halt()
            if not worker.slot.table.count:  # It had not read the job when it was halted, so it will not start it.
                log.warning("The %s has not answered, so the job that it was handed goes back.", worker.supervised.role)
                self._strays[session.serial] = _ending(Remains(session))
        worker.answer_due_at = math.inf

    def _settle_slow_fetch(self, worker: WorkerHandle, connection: Connection) -> None:
        table, serial = worker.slot.table, worker.slot.serial
        fetch_number = table.fetch_number
        if table.fetch_age < SLOW_FETCH:
            return
        settled, task = self._slow_fetches.get(worker, (None, None))
        # If it found more than one job, look again: the worker may have been between two.
        if task is None or settled != (serial, fetch_number) or (task.count or 0) > 1:
            table.reclaim_unstarted(fetch_number)
            task = Task(partial(cleanup.settle_slow_fetch, self.context.session(serial), fetch_number, table.jobs()))
            self._slow_fetches[worker] = (serial, fetch_number), task
        self.child.carry_out(task, connection)
