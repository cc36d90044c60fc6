"""A worker process, from its hooks at the start to its hooks at the end."""

import io
import socket
import sys
from abc import ABC, abstractmethod

from forkfetch.logs import app_handlers, logger, output
from forkfetch.logs.logger import log
from forkfetch.protocol import room
from forkfetch.system import loader, portable
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker import forks
from forkfetch.worker.channel import (
    LEAVING,
    Channel,
)
from forkfetch.worker.event_loop import EventLoop


class WorkerProcess(ABC):
    def __init__(self, context: ProcessContext, slot: WorkerSlot, channel: socket.socket) -> None:
        self.context = context
        self.slot = slot
        self.channel = Channel(channel)
        forks.give_plain_signals()
        master_state, most_runs = context.shared.master_state, context.settings.threads + context.settings.coroutines
        room.worker = room.WorkersWrites(lambda: master_state.stopping, context.queues.names, most_runs)
        self.app = loader.load_in_child(context)
        self.registry = self.app._registry
        self.event_loop = EventLoop(context.settings.loop)

    @abstractmethod
    def _work(self) -> None: ...

    def _call_start_hooks(self) -> None:
        rotated_before = app_handlers.rotating_files()  # The master has warned of those.
        with logger.leaving_root_to_app():
            for hook in self.registry.on_worker_start:
                self.event_loop.call(hook)
        if self.slot.number == 1:  # A second worker shares the file with the first, and one warning is enough.
            for file in sorted(app_handlers.rotating_files() - rotated_before):
                log.warning("%s", app_handlers.warning_of_rotation(file))

    def run(self) -> None:
        for stream in (sys.stdout, sys.__stdout__):
            if isinstance(stream, io.TextIOWrapper) and not stream.closed:
                stream.reconfigure(line_buffering=True)  # Or a kill would take a job's prints with it.
        self._call_start_hooks()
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
