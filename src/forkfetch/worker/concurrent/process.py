"""A worker process whose main thread is an event loop, and which runs many jobs at once."""

import contextlib
import contextvars
import gc
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FrameType

from forkfetch.errors import ConfigError
from forkfetch.logs.logger import log
from forkfetch.protocol.exchange import Kind
from forkfetch.system._table import MOST_ROWS
from forkfetch.worker.channel import PAST_TIMEOUT, READY, TIMEOUT_SIGNAL
from forkfetch.worker.concurrent import _steps, ownership, spawning
from forkfetch.worker.concurrent.dispatcher import Dispatcher
from forkfetch.worker.concurrent.leftovers import RunLeftovers
from forkfetch.worker.concurrent.runners import Common, CoroutineRunner, Runner, RunnerPool, ThreadRunner
from forkfetch.worker.concurrent.settling import ConcurrentAdmission, ConcurrentOutcomes
from forkfetch.worker.event_loop import schedules_tasks
from forkfetch.worker.leftovers import Leftovers
from forkfetch.worker.process import WorkerProcess
from forkfetch.worker.result_waits import ResultWaits

_DEFAULT_THRESHOLDS = (700, 2000)  # Python 3.13 has the second.
_OBJECTS_PER_RUN = 10
_MOST_EXECUTOR_THREADS = 200


class ConcurrentWorker(WorkerProcess):
    def run(self) -> None:
        # Before the start hooks, which may set their own. asyncio's has a handful of threads, whatever runs at once.
        threads = min(max(self.context.settings.coroutines, 32), _MOST_EXECUTOR_THREADS)
        self.event_loop.loop.set_default_executor(ThreadPoolExecutor(threads, "asyncio"))
        super().run()

    def _work(self) -> None:
        context, slot, settings = self.context, self.slot, self.context.settings
        self._table, self._loop, self._has_ended = slot.table, self.event_loop.loop, False
        self._runners: list[Runner] = []  # By row.
        leftovers = RunLeftovers(Leftovers(self.event_loop), lambda: self._dispatcher.busy, slot.table)
        common = Common(
            self.app._client, self._loop, contextvars.copy_context(), context.shared.master_state,
            ConcurrentAdmission(context, self.registry), ConcurrentOutcomes(self.registry, slot), leftovers,
            ResultWaits(context.shared, slot, settings), settings.timeout or 0, log.isEnabledFor(logging.DEBUG),
        )  # fmt: skip
        pools: dict[Kind, RunnerPool] = {
            "c": RunnerPool(settings.coroutines, partial(self._add_runner, CoroutineRunner, common)),
            "t": RunnerPool(settings.threads, partial(self._add_runner, ThreadRunner, common)),
        }
        try:
            pools["t"].fill()  # Now, so that a limit on threads is met before any job is held.
            self._dispatcher = Dispatcher(context, slot, self.channel, common, pools, self._end)
        except RuntimeError as error:
            raise ConfigError(
                f"This worker could start only {len(self._runners)} threads for --threads {settings.threads} "
                f"({error}). Lower --threads, or raise the limit on threads or on memory."
            ) from None
        common.report = self._dispatcher.report
        _steps.install(self._table)
        ownership.install(self._loop)
        spawning.install(self._loop)
        signal.signal(TIMEOUT_SIGNAL, self._on_timeout)
        threshold = gc.get_threshold()[0]
        if threshold in _DEFAULT_THRESHOLDS:  # The collector would go through the waiting runs all the time.
            gc.set_threshold(threshold + _OBJECTS_PER_RUN * (settings.threads + settings.coroutines))
        self.channel.tell(READY)
        self._loop.add_reader(self.channel, self._listen)
        self._loop.call_soon(self._dispatcher.advance)
        while not self._has_ended:  # A job may stop the loop, and so does a task that raises one of these.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.remove_reader(self.channel)

    def _add_runner(self, kind: type[Runner], common: Common) -> Runner:
        self._runners.append(kind(common, self._table.add_row()))
        return self._runners[-1]

    def _end(self) -> None:
        if not self._has_ended:  # The stop hooks use the loop again.
            self._has_ended = True
            self._loop.stop()

    def _listen(self) -> None:
        if not (words := self.channel.listen()):
            os._exit(1)  # The master has died. Closing the loop would cancel the jobs, and they would count as failed.
        if PAST_TIMEOUT in words:
            for number in self._table.unnoticed_timeouts():
                if self._runners[number].row.notice_timeout():
                    self._runners[number].cancel_for_timeout()
        if words.strip(PAST_TIMEOUT):
            self._dispatcher.wake()

    def _on_timeout(self, _: int, frame: FrameType | None) -> None:
        """A run that blocks the loop is past its timeout. The master signals again until this has acted."""
        if serial := self._table.on_loop:
            runner = self._runners[serial % MOST_ROWS]
            if runner.serial == serial and not schedules_tasks(frame) and runner.row.notice_timeout():
                runner.interrupt()
