"""Starts processes on the build under test, with the journal and their logs in one folder."""

import contextlib
import os
import signal
from pathlib import Path

import psutil

from chaos import build
from chaos.terms import Setup
from harness.fleet import MasterProcess, clean_environment, is_running, send


class Launcher:
    """Each process is marked in its environment, so that all that it starts can be found, even once orphaned."""

    def __init__(self, folder: Path, mutant: str | None = None, namespace: str = "") -> None:
        self.folder = folder
        self.namespace = namespace
        self.journal = folder / "journal"
        self._started: list[MasterProcess] = []
        build.make(folder / "build", mutant)

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self._started)

    def start(
        self, role: str, number: int, url: str, *command: object, setup: Setup | None = None, piped: bool = False
    ) -> MasterProcess:
        log = self.folder / f"{role}-{number}.log"
        environment = clean_environment(
            PYTHONPATH=os.pathsep.join([str(self.folder / "build"), str(Path(__file__).parent.parent)]),
            REDIS_URL=url,
            **({"FORKFETCH_NAMESPACE": self.namespace} if self.namespace else {}),
            CHAOS_JOURNAL=str(self.journal),
            CHAOS_WRITER=str(number),
            CHAOS_FAR="yes" if setup and setup.far else "",
            GLIBC_TUNABLES="glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0" if setup and setup.one_heap else "",
            CHAOS_TREE=str(log),
            SPT_NOENV="1",  # Or a process's title would overwrite the mark.
        )
        arguments = list(map(str, command))
        self._started.append(MasterProcess(arguments, cwd=self.folder, log=log, env=environment, piped=piped))
        return self._started[-1]

    def processes(self, *roots: MasterProcess) -> set[psutil.Process]:
        """What is running of these trees or, with none, of all that were started."""
        marks, found = {str(root.log_path) for root in roots or self._started}, set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get("CHAOS_TREE") in marks:
                    found.add(process)
        for root in roots:  # A process shows no environment in the middle of an exec.
            if root.popen.poll() is None:
                found.update(root.descendants())
        return set(filter(is_running, found))

    def freeze(self, *roots: MasterProcess) -> set[psutil.Process]:
        """Stop these trees, with whatever they fork meanwhile."""
        stopped: set[psutil.Process] = set()
        while new := self.processes(*roots) - stopped:
            for process in new:
                send(process, signal.SIGSTOP)
            stopped |= new
        return stopped

    def kill(self, *roots: MasterProcess) -> None:
        """As when a container is killed: every process dies, and none gets to see another do so."""
        for process in self.freeze(*roots):
            send(process, signal.SIGKILL)
        for root in roots:
            root.popen.kill()
            root.popen.wait()
