"""Forking, killing, and collecting exit statuses."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import NoReturn

from forkfetch.errors import ConfigError
from forkfetch.master.signals import HANDLED, Signals
from forkfetch.runtime import logs, system
from forkfetch.runtime.logs import log
from forkfetch.runtime.output import flush_output, show_state


def describe_exit(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


class Child:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.ending: str | None = None

    def poll(self, options: int = os.WNOHANG) -> str | None:
        """How it ended, if it has."""
        if self.ending is None:
            try:
                pid, status = os.waitpid(self.pid, options)
                self.ending = describe_exit(status) if pid else None
            except ChildProcessError:  # The program that embeds us collected it.
                self.ending = "ended"
        return self.ending

    def send(self, number: int) -> None:
        if self.ending is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Kill it, and whatever its jobs started. A group's id is not reused while the group has members."""
        self.send(signal.SIGKILL)  # It may not have its own group yet.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def stop(self) -> str | None:
        if self.ending is None:
            self.kill()
        return self.poll(0)


class Forker:
    def __init__(self, signals: Signals) -> None:
        self.signals = signals
        self.before_fork: list[Callable[[], object]] = []
        self.close_in_child: list[Callable[[], object]] = []
        self._children: dict[int, Child] = {}

    def fork(self, role: str, main: Callable[[], object], *, outlives_master: bool = False) -> Child:
        """Raises what a before_fork hook does, or OSError if the system has no process to spare."""
        for hook in self.before_fork:
            hook()
        flush_output()
        master = os.getpid()
        # Until the child has its own handlers, a signal to it would be taken for one to the master.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
        try:
            pid = os.fork()
            if pid == 0:
                self._become(role, main, None if outlives_master else master)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._children = {pid: child for pid, child in self._children.items() if child.ending is None}
        child = self._children[pid] = Child(pid)
        return child

    def _become(self, role: str, main: Callable[[], object], master: int | None) -> NoReturn:
        status = 1
        try:
            logs.role = role
            os.setsid()
            if master is not None:
                system.die_with(master)
            self.signals.leave_to_master()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)
            for close in self.close_in_child:
                close()
            nothing = os.open(os.devnull, os.O_RDONLY)
            if nothing != 0:
                os.dup2(nothing, 0)
                os.close(nothing)
            show_state("booting")
            main()
            status = 0
        except ConfigError as error:
            log.error("%s", error)
        except BaseException:
            log.exception("The %s cannot go on.", role)
        finally:
            flush_output()
            os._exit(status)  # Never back into the master's code, or its atexit hooks.

    def collect_orphans(self) -> None:
        """Only PID 1 inherits orphans. Any other master may be embedded in a program with children of its own."""
        with contextlib.suppress(ChildProcessError):
            while os.getpid() == 1 and (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.get(exited[0]):
                    child.ending = describe_exit(exited[1])
