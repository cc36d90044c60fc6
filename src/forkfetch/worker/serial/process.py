"""A worker process that runs one job at a time, on its main thread."""

import contextlib
import logging
import os
import signal
import socket
from functools import partial
from types import FrameType
from typing import NoReturn

from forkfetch._fast import Executor, Loop, Run
from forkfetch.api import running
from forkfetch.errors import Interruption
from forkfetch.logs import output
from forkfetch.logs.logger import log, log_job
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.keys import SUSPECTS_SESSION
from forkfetch.protocol.places import Place
from forkfetch.redis.errors import StoreError
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker import shell, threads
from forkfetch.worker.admission import Admission
from forkfetch.worker.channel import (
    FOUND_WORK,
    IDLE,
    READY,
    THREAD_RUNS_ON,
    TIMEOUT_SIGNAL,
    queue_to_watch,
)
from forkfetch.worker.leftovers import Leftovers
from forkfetch.worker.memory_cap import MemoryCap
from forkfetch.worker.outcomes import LEAST_HOOK_TIMEOUT, Outcomes, log_start, log_success, why_interrupted
from forkfetch.worker.process import WorkerProcess
from forkfetch.worker.result_waits import ResultWaits
from forkfetch.worker.serial.fetcher import Fetcher


class SerialWorker(WorkerProcess):
    is_late = False  # Its job is told by a signal.

    def __init__(self, context: ProcessContext, slot: WorkerSlot, channel: socket.socket) -> None:
        super().__init__(context, slot, channel)
        registry, settings = self.registry, context.settings
        source, prefetch = self._source()
        self.fetcher = fetcher = Fetcher(context, slot, self.app._client.pool, registry.payload_limits, source)
        self.cursor = fetcher.cursor
        self.executor = Executor(
            self.app._client, self.cursor, self.event_loop.wait, host=self,
            admission=Admission(context, registry).for_driver(fetcher), default_timeout=settings.timeout or 0,
        )  # fmt: skip
        outcomes = Outcomes(registry, slot).for_driver(fetcher)
        self.loop = Loop(self.executor, fetcher, outcomes, prefetch)
        self.thread_runs_on = False
        self.result_waits = ResultWaits(context.shared, slot, settings)

    def _source(self) -> tuple[str, int]:
        """The prefix of the lists that it fetches from, if not the queues, and the most jobs to take at once."""
        return "", self.context.settings.prefetch

    def _work(self) -> None:
        self.leftovers = Leftovers(self.event_loop)
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        os.system = shell.system  # Only there, as a search of all modules would copy megabytes of shared memory.
        running.executors.append(self.executor)
        running.acknowledge_finished = self.fetcher.acknowledge_finished
        if log.isEnabledFor(logging.DEBUG):
            self.executor.on_start, self.loop.on_success = log_start, log_success
        self._fetch_and_run()
        if self.thread_runs_on:
            self._exit_at_once()
        self.slot.state.can_fetch = False
        with contextlib.suppress(StoreError):  # The master settles whatever is left.
            self.fetcher.end_session()

    def _fetch_and_run(self) -> None:
        settings, table, fetcher, loop = self.context.settings, self.slot.table, self.fetcher, self.loop
        memory_cap = MemoryCap(settings.max_memory) if settings.max_memory else None
        max_jobs, resting = settings.max_jobs, True
        sleep = partial(self.event_loop.idle, ())
        self.channel.tell(READY)
        while not table.halted and loop.jobs_run != max_jobs:
            most = min(loop.fetch_size, max_jobs - loop.jobs_run) if max_jobs else loop.fetch_size
            reply = fetcher.fetch(most, sleep)
            if reply is None:
                resting = True
                output.show_state("waiting for Redis")
                continue
            if reply.jobs and resting:
                resting = False
                self.channel.tell(FOUND_WORK)
                output.show_state("busy")
            loop.run(reply.jobs, fetcher.place.queue or "", reply.admitted)
            if not reply.jobs:
                resting = True
                if not self._sleep():
                    return
            elif memory_cap and memory_cap.is_exceeded(loop.jobs_run):
                return

    def _sleep(self) -> bool:
        """False if the master has died."""
        self.channel.drop_words()  # One that came during a wait in Redis has had its fetch since.
        self.channel.tell(IDLE)
        output.show_state("idle")
        if self.event_loop.is_open:
            self.event_loop.idle([self.channel.fileno()])
        words = self.channel.listen()
        self.fetcher.check_after_sleep()
        if (position := queue_to_watch(words)) is not None:
            self.fetcher.wait_for_job(position, self._wait_for_redis)
        return bool(words)

    def _wait_for_redis(self, descriptor: int, seconds: float) -> bool:
        """A word from the master calls the wait off."""
        return descriptor in self.event_loop.idle([descriptor, self.channel.fileno()], seconds)

    def _on_timeout(self, _: int, frame: FrameType | None) -> None:
        run = self.executor.current
        if run is None or not self.cursor.interrupted:  # The job that it was meant for has just returned.
            return
        if not self.event_loop.interrupt(run.interruption(), frame):
            self.cursor.postpone_interrupt()

    def end_leftovers(self, run: Run, error: BaseException | None) -> None:
        """Before Redis hears of a run that was cut short, and lets the job or its permit go to another."""
        if run.timed_out:
            output.unlock()
            with contextlib.suppress(Interruption):
                self.thread_runs_on = True  # Should this run out of time too.
                run.call(self._end_after_timeout, run, error, least_timeout=LEAST_HOOK_TIMEOUT)
        elif self.slot.table.halted:  # As when it raises Requeue because the master is stopping.
            self.leftovers.kill_processes()
        if self.thread_runs_on and error is not None:
            self._exit_at_once()
        if self.thread_runs_on or self.leftovers.found_any:
            self.slot.table.halt()  # A job that returned is marked as done first.

    def _end_after_timeout(self, run: Run, error: BaseException | None) -> None:
        working = self.leftovers.end(self.cursor.age, threads.package_of_job(run))
        self.thread_runs_on = working is not None
        if working:
            message = "%s and left %s working, so its worker is replaced"
            failure = None if error is None else Failure.of(error)
            log_job(logging.WARNING, run.job, message, why_interrupted(run), working, failure=failure)
        elif self.leftovers.found_any:
            message = "%s, so what jobs had left running was ended, and its worker is replaced"
            log_job(logging.INFO, run.job, message, why_interrupted(run))

    def _exit_at_once(self) -> NoReturn:
        """The master then kills what is left, and only after that moves the job."""
        self.channel.tell(THREAD_RUNS_ON)
        os._exit(0)

    @property
    def place(self) -> Place:
        return self.fetcher.place

    @property
    def stopping(self) -> bool:
        return bool(self.context.shared.master_state.stopping)

    def report_progress(self, run: Run, done: float, total: float) -> None:
        if run is self.executor.current:
            self.cursor.report_progress(done, total)


class SuspectsWorker(SerialWorker):
    """It runs the suspects that workers with many jobs at once have left for it, and leaves when there are none."""

    def _source(self) -> tuple[str, int]:
        return self.context.session(SUSPECTS_SESSION).prefix(), 1

    def _sleep(self) -> bool:
        return False
