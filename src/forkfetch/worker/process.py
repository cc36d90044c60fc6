"""A worker process, from its hooks at the start to its hooks at the end."""

import contextlib
import io
import logging
import signal
import socket
import sys

from forkfetch._fast import Executor, Loop, Run
from forkfetch.errors import JobTimeout
from forkfetch.runtime import loader, running, system
from forkfetch.runtime._progress import hash_of
from forkfetch.runtime.logs import log
from forkfetch.runtime.output import show_state
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.shared_state import WorkerSlot
from forkfetch.store.connection.errors import StoreError
from forkfetch.worker.admission import Admission, known_needs
from forkfetch.worker.channel import FOUND_WORK, IDLE, LEAVING, READY, TIMEOUT_SIGNAL, Channel
from forkfetch.worker.event_loop import EventLoop
from forkfetch.worker.fetcher import Fetcher
from forkfetch.worker.memory_cap import MemoryCap
from forkfetch.worker.outcomes import Outcomes, log_start, log_success


class Worker:
    def __init__(self, context: ProcessContext, slot: WorkerSlot, channel: socket.socket) -> None:
        self.context = context
        self.slot = slot
        self.channel = Channel(channel)
        app, settings = loader.load_in_child(context), context.settings
        self.registry = registry = app._registry
        self.event_loop = EventLoop()
        self.fetcher = Fetcher(context, slot, app._client.pool, known_needs(registry))
        self.executor = Executor(
            registry, slot.table, self.event_loop.wait,
            admission=Admission(context, registry, self.fetcher), host=self, default_timeout=settings.timeout or 0,
        )  # fmt: skip
        self.loop = Loop(self.executor, self.fetcher, Outcomes(registry, slot, self.fetcher), settings.prefetch)

    def run(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # Or a kill would take a job's prints with it.
        for hook in self.registry.on_worker_start:
            self.event_loop.call(hook)
        system.die_with(self.context.master_pid)
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        running.executors.append(self.executor)
        running.acknowledge_finished = self.fetcher.acknowledge_finished
        if log.isEnabledFor(logging.DEBUG):
            self.executor.on_start, self.loop.on_success = log_start, log_success
        self._work()
        show_state("stopping")
        with contextlib.suppress(StoreError):  # The master settles whatever is left.
            self.fetcher.end_session()
        self.channel.tell(LEAVING)
        for hook in self.registry.on_worker_stop:
            try:
                self.event_loop.call(hook)
            except Exception:
                log.exception("An on_worker_stop hook raised.")
        self.event_loop.close()

    def _work(self) -> None:
        settings, table, fetcher, loop = self.context.settings, self.slot.table, self.fetcher, self.loop
        memory_cap = MemoryCap(settings.max_memory) if settings.max_memory else None
        max_jobs, resting = settings.max_jobs, True
        self.channel.tell(READY)
        while not table.halted and loop.jobs_run != max_jobs:
            jobs = fetcher.fetch(min(loop.fetch_size, max_jobs - loop.jobs_run) if max_jobs else loop.fetch_size)
            if jobs is None:
                resting = True
                show_state("waiting for Redis")
                continue
            if jobs and resting:
                resting = False
                self.channel.tell(FOUND_WORK)
                show_state("busy")
            loop.run(jobs, fetcher.queue)
            if not jobs:
                resting = True
                if not self._sleep():
                    return
            elif memory_cap and memory_cap.is_exceeded(loop.jobs_run):
                return

    def _sleep(self) -> bool:
        """False if the master has died."""
        self.channel.tell(IDLE)
        show_state("idle")
        woken = self.channel.sleep()
        self.fetcher.check_after_sleep()
        return woken

    def _on_timeout(self, *_: object) -> None:
        if self.slot.table.interrupted:  # Else the job that it was meant for has just returned.
            self.event_loop.interrupt(JobTimeout("the job ran past its timeout"))

    @property
    def stopping(self) -> bool:
        return bool(self.context.shared.master_state.stopping)

    def report_progress(self, run: Run, done: float, total: float) -> None:
        state = self.slot.state
        state.progress_done, state.progress_total, state.progress_of = done, total, hash_of(run.text)
