"""A worker process, from its hooks at the start to its hooks at the end."""

import contextlib
import io
import logging
import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from types import FrameType
from typing import NoReturn

from forkfetch._fast import Executor, Loop, Run
from forkfetch.api import running
from forkfetch.errors import Interruption
from forkfetch.logs import logger, output
from forkfetch.logs.logger import log, log_job
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.keys import SUSPECTS_SESSION
from forkfetch.protocol.places import Place
from forkfetch.redis.errors import StoreError
from forkfetch.system import loader, portable
from forkfetch.system._progress import hash_of
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker import forks, threads
from forkfetch.worker.admission import Admission, known_needs
from forkfetch.worker.channel import (
    FOUND_WORK,
    IDLE,
    LEAVING,
    READY,
    THREAD_RUNS_ON,
    TIMEOUT_SIGNAL,
    Channel,
    queue_to_watch,
)
from forkfetch.worker.event_loop import EventLoop
from forkfetch.worker.leftovers import Leftovers
from forkfetch.worker.memory_cap import MemoryCap
from forkfetch.worker.outcomes import LEAST_HOOK_TIMEOUT, Outcomes, log_start, log_success, why_interrupted
from forkfetch.worker.result_waits import ResultWaits
from forkfetch.worker.serial.fetcher import Fetcher


class WorkerProcess(ABC):
    def __init__(self, context: ProcessContext, slot: WorkerSlot, channel: socket.socket) -> None:
        self.context = context
        self.slot = slot
        self.channel = Channel(channel)
        forks.give_plain_signals()
        self.app = loader.load_in_child(context)
        self.registry = self.app._registry
        self.event_loop = EventLoop()

    @abstractmethod
    def _work(self) -> None: ...

    def run(self) -> None:
        for stream in (sys.stdout, sys.__stdout__):
            if isinstance(stream, io.TextIOWrapper) and not stream.closed:
                stream.reconfigure(line_buffering=True)  # Or a kill would take a job's prints with it.
        with logger.leaving_root_to_app():
            for hook in self.registry.on_worker_start:
                self.event_loop.call(hook)
        output.keep_lines_whole()
        portable.die_with(self.context.master_pid)
        self._work()
        self.slot.state.can_fetch = False
        output.show_state("stopping")
        self.channel.tell(LEAVING)
        for hook in self.registry.on_worker_stop:
            try:
                self.event_loop.call(hook)
            except Exception:
                log.exception("An on_worker_stop hook raised.")
        self.event_loop.close()
