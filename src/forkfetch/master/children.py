"""Forking, killing, and collecting exit statuses."""

import contextlib
import ctypes
import mmap
import os
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from forkfetch.errors import ConfigError
from forkfetch.logs import log_queues, logger, output
from forkfetch.logs.logger import log
from forkfetch.master import app_processes, inheritance
from forkfetch.master.signals import HANDLED, Signals
from forkfetch.system import lineages, portable

_LONGEST_DEATH = 1.0  # A killed process that takes longer is stuck in the kernel, and runs no code of its own.


def describe_exit_code(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


class Child:
    """However it ends, what it has started is killed, and it counts as ended only once that is gone."""

    def __init__(self, pid: int, lineage: int, on_gone: Callable[[], None]) -> None:
        self.pid = pid
        self.lineage = lineage
        self._on_gone = on_gone
        self.ending: str | None = None
        self.exit_code: int | None = None
        self._killed: set[int] | None = None
        self._waited_until = 0.0

    def note_exit(self, status: int) -> None:
        self.exit_code = os.waitstatus_to_exitcode(status)
        self.ending = describe_exit_code(self.exit_code)

    def poll(self) -> str | None:
        """How it ended, if it has."""
        self._collect(os.WNOHANG)
        if self.ending is None:
            return None
        if self._killed is None:
            self._killed = lineages.kill_all(lambda: lineages.processes(self.lineage, self.pid))
            lineages.kill_group(self.pid)
            self._on_gone()
            self._waited_until = time.monotonic() + _LONGEST_DEATH
        self._killed = lineages.still_running(self._killed)
        return None if self._killed and time.monotonic() < self._waited_until else self.ending

    def _collect(self, options: int) -> None:
        if self.ending is None:
            try:
                pid, status = os.waitpid(self.pid, options)
                if pid:
                    self.note_exit(status)
            except ChildProcessError:  # The program that embeds us collected it.
                self.ending = "ended"

    def send(self, number: int) -> None:
        if self.ending is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        if self._killed is None:
            if not portable.LINUX:  # There some are found only through their parents, so those must be alive.
                lineages.kill_all(lambda: lineages.processes(self.lineage, self.pid))
            self.send(signal.SIGKILL)  # It may not have its own group yet.
            lineages.kill_group(self.pid)

    def stop(self) -> str:
        self.kill()
        self._collect(0)
        while (ending := self.poll()) is None:
            time.sleep(0.001)
        return ending


class Forker:
    def __init__(self, signals: Signals, identity: str) -> None:
        portable.make_forking_safe()
        self.signals = signals
        self.identity = identity
        self._number = 0  # Of the last child.
        pids = ctypes.c_int32 * lineages.MOST_CHILDREN
        self._pids = pids.from_buffer(mmap.mmap(-1, ctypes.sizeof(pids)))  # By number. The keeper reads them too.
        self.before_fork: list[Callable[[], object]] = []
        self.close_in_child: list[Callable[[], object]] = []
        self._children: dict[int, Child] = {}

    def fork(self, role: str, main: Callable[[], object], *, outlives_master: bool = False) -> Child:
        """Raises what a before_fork hook does, or OSError if the system has no process to spare.

        If `main` returns a number, that is the exit status.
        """
        for hook in self.before_fork:
            hook()
        output.flush()
        number = self._next_number()
        master, lineage = os.getpid(), lineages.of_child(self.identity, number)
        # Until the child has its own handlers, a signal to it would be taken for one to the master.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
        try:
            pid = os.fork()
            if pid == 0:
                self._become(role, main, lineage, None if outlives_master else master)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._children = {pid: child for pid, child in self._children.items() if child.ending is None}
        self._pids[number] = pid
        child = self._children[pid] = Child(pid, lineage, lambda: self._pids.__setitem__(number, 0))
        return child

    def _next_number(self) -> int:
        while self._pids[number := (self._number + 1) % lineages.MOST_CHILDREN]:
            self._number = number
        self._number = number
        return number

    def kill_all(self) -> None:
        """For the keeper: every other child, and all that they have started."""
        lineages.kill_all_of_master(self.identity, set(self._pids) - {0, os.getpid()})

    def _become(self, role: str, main: Callable[[], object], lineage: int, master: int | None) -> NoReturn:
        status = 1
        try:
            logger.role = role
            os.setsid()
            if master is not None:
                lineages.take(lineage)
                portable.die_with(master)
            self.signals.leave_to_master()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)
            inheritance.mend_in_child()
            for close in self.close_in_child:
                close()
            nothing = os.open(os.devnull, os.O_RDONLY)
            if nothing != 0:
                os.dup2(nothing, 0)
                os.close(nothing)
            output.show_state("booting")
            status = result if isinstance(result := main(), int) else 0
        except ConfigError as error:
            log.error("%s", error)
        except BaseException:
            log.exception("The %s cannot go on.", role)
        finally:
            try:
                log_queues.flush()
                output.finish()
                app_processes.remove_semaphores()
            finally:
                os._exit(status)  # Never back into the master's code, or its atexit hooks.

    def collect_orphans(self) -> None:
        """Only PID 1 inherits orphans. Any other master may be embedded in a program with children of its own."""
        with contextlib.suppress(ChildProcessError):
            while os.getpid() == 1 and (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.get(exited[0]):
                    child.note_exit(exited[1])
