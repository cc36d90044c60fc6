"""A worker process, from its hooks at the start to its hooks at the end."""

import contextlib
import io
import logging
import signal
import socket
import sys
import time

from forkfetch._fast import MAX_FETCH, Loop, Route
from forkfetch.api import context as job_context
from forkfetch.api.context import JobContext
from forkfetch.encoding.payloads import Unreadable, decode_plain
from forkfetch.errors import JobTimeout
from forkfetch.runtime import loader, system
from forkfetch.runtime.logs import log
from forkfetch.runtime.output import show_state
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.shared_state import WorkerSlot
from forkfetch.store.connection.errors import StoreError
from forkfetch.worker.fetcher import Fetcher
from forkfetch.worker.outcomes import Outcomes, Run
from forkfetch.worker.runner import Runner

# What a worker tells its master. Any byte the other way wakes it.
READY, IDLE, FOUND_WORK, LEAVING = b"r", b"i", b"w", b"l"
# Python programs leave this one alone, and it is harmless to a job that resets its handler.
TIMEOUT_SIGNAL = signal.SIGURG

_MB = 1024 * 1024
_WARM_UP = 2 * _MB  # What a new worker's first jobs add, even if they do nothing.


class Worker:
    def __init__(self, context: ProcessContext, slot: WorkerSlot, channel: socket.socket) -> None:
        self.context = context
        self.slot = slot
        self.channel = channel
        self.registry = loader.load_in_child(context)._registry
        self.runner = Runner(self.registry, self)
        slot.table.finish = self.runner.wait  # For a plain function that turns out to return a coroutine.
        self.fetcher = Fetcher(context, slot)
        self.outcomes = Outcomes(context, slot, self.runner, self.fetcher)
        limits = self.registry.payload_limits
        self.loop = self.fetcher.loop = Loop(
            slot.table, self._routes(), decode_plain, self.outcomes.run_other, self._routed_job_raised,
            limits.max_bytes, limits.max_nesting, context.settings.prefetch,
        )  # fmt: skip
        self.routed_run: Run | None = None
        self.memory_cap = 0

    def _routes(self) -> dict[str, Route]:
        if self.registry.middleware or log.isEnabledFor(logging.DEBUG):
            return {}
        return {
            name: Route(
                job.function, job.arguments.decode_positional, job.arguments.decode,
                self.outcomes.timeout_of(job), self.outcomes.metrics[name],
            )
            for name, job in self.registry.jobs.items()
            if job.needs_only_a_call
        }  # fmt: skip

    def run(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # Or a kill would take a job's prints with it.
        for hook in self.registry.on_worker_start:
            self.runner.call(hook)
        system.die_with(self.context.master_pid)
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        job_context.ask_worker = self._running_job
        self._set_memory_cap()
        self._tell(READY)
        self._work()
        show_state("stopping")
        with contextlib.suppress(StoreError):  # The master settles whatever is left.
            self.fetcher.settle()
        self._tell(LEAVING)
        for hook in self.registry.on_worker_stop:
            try:
                self.runner.call(hook)
            except Exception:
                log.exception("An on_worker_stop hook raised.")
        self.runner.close()

    def _work(self) -> None:
        table, max_jobs, resting = self.slot.table, self.context.settings.max_jobs, True
        while not table.halted and self.loop.jobs_run != max_jobs:
            count = self.fetcher.fetch(max_jobs - self.loop.jobs_run if max_jobs else MAX_FETCH)
            if count:
                if resting:
                    resting = False
                    self._tell(FOUND_WORK)
                    show_state("busy")
                self.loop.run()
                if self.memory_cap and self._over_memory_cap():
                    return
            elif count == 0:
                resting = True
                self.routed_run = None
                self._tell(IDLE)
                show_state("idle")
                if not self._sleep():
                    return
                self.fetcher.check_after_sleep()
            else:
                resting = True
                show_state("waiting for Redis")

    def _tell(self, word: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # The master has died, and our own kill is on its way.
            self.channel.sendall(word)

    def _sleep(self) -> bool:
        """Until the master wakes this worker. False if it has died."""
        try:
            return bool(self.channel.recv(64))
        except ConnectionError:
            return False

    def _over_memory_cap(self) -> bool:
        used = system.rss_bytes()
        if used <= self.memory_cap:
            return False
        if self.loop.jobs_run == 1:
            log.warning(
                "Leaving at %d MB, over --max-memory after one job. If every job needs that much, raise the cap.",
                used // _MB,
            )
        else:
            log.info("Leaving at %d MB, which is over --max-memory.", used // _MB)
        return True

    def _set_memory_cap(self) -> None:
        self.memory_cap = (self.context.settings.max_memory or 0) * _MB
        if self.memory_cap and (baseline := system.rss_bytes() + _WARM_UP) >= self.memory_cap:
            log.warning(
                "--max-memory %d is below the %d MB that a worker starts with, so twice that applies.",
                self.memory_cap // _MB, baseline // _MB,
            )  # fmt: skip
            self.memory_cap = 2 * baseline

    def _on_timeout(self, *_: object) -> None:
        if self.slot.table.interrupted:  # Else the job that it was meant for has just returned.
            self.runner.interrupt(JobTimeout("the job ran past its timeout"))

    def _run_of_routed(self, text: bytes) -> Run:
        if self.routed_run is None or self.routed_run.job.text is not text:
            self.routed_run = self.outcomes.read(text)
            with contextlib.suppress(Exception):  # Its arguments decoded a moment ago, or this is its failure.
                self.runner.look_up(self.routed_run.job, self.routed_run.described)
        return self.routed_run

    def _routed_job_raised(self, text: bytes, error: BaseException, elapsed_ns: int) -> None:
        try:
            run = self._run_of_routed(text)
        except Unreadable as reason:
            self.outcomes.bury_unreadable(text, reason)
        else:
            run.started = time.monotonic_ns() - elapsed_ns
            self.outcomes.raised(run, error)

    def _running_job(self) -> JobContext | None:
        if self.outcomes.current is not None:
            return self.outcomes.current.described
        try:
            return None if (text := self.loop.running) is None else self._run_of_routed(text).described
        except Unreadable:
            return None

    @property
    def stopping(self) -> bool:
        return bool(self.context.shared.master_state.stopping)

    def report_progress(self, done: float, total: float) -> None:
        text = self.outcomes.current.job.text if self.outcomes.current else self.loop.running
        state = self.slot.state
        state.progress_done, state.progress_total, state.progress_of = done, total, hash(text)
