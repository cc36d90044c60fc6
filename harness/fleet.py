"""Real masters, started through the real command, and the processes below them."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from harness.log_pipe import LogPipe
from harness.waiting import wait_for

COMMAND = Path(sys.executable).with_name("forkfetch")


def clean_environment(**extra: str) -> dict[str, str]:
    """Without anything that could point a process at a Redis that we did not start."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("FORKFETCH_", "REDIS_"))}
    return {**kept, **extra}


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def title(process: psutil.Process) -> str:
    try:
        return " ".join(process.cmdline()).strip()
    except psutil.Error:
        return ""


def send(process: psutil.Process, number: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


class MasterProcess:
    def __init__(
        self, command: list[str], *, cwd: Path, log: Path, env: Mapping[str, str], piped: bool = False
    ) -> None:
        """If `piped`, its output reaches the log through `self.pipe`, which can be blocked or slowed."""
        self.log_path = log
        self.pipe = LogPipe(log) if piped else None
        with self.pipe.write_end if self.pipe else log.open("ab") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        self.process = psutil.Process(self.pid)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text: str, *, timeout: float = 30) -> None:
        wait_for(lambda: text in self.log, f"{text!r} in {self.log_path}", timeout=timeout)

    def descendants(self) -> list[psutil.Process]:
        try:
            return [child for child in self.process.children(recursive=True) if is_running(child)]
        except psutil.NoSuchProcess:
            return []

    def children(self, role: str, state: str = "") -> list[psutil.Process]:
        """By their titles, as in children("worker", "idle")."""
        titled = ((child, title(child)) for child in self.descendants())
        return [child for child, text in titled if text.startswith(f"forkfetch: {role}") and f"[{state}" in text]

    def wait_until_idle(self, workers: int = 1) -> "MasterProcess":
        wait_for(lambda: len(self.children("worker", "idle")) >= workers, f"idle workers; see {self.log_path}")
        return self

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        return self.popen.wait(timeout)

    def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill_tree(self) -> None:
        """As when a container is killed: no process gets to see another die."""
        if self.popen.poll() is None:
            self.signal(signal.SIGSTOP)
            tree = self.descendants()
            for process in tree:
                send(process, signal.SIGKILL)
            self.popen.kill()
            self.popen.wait()
            wait_for(lambda: not any(map(is_running, tree)), "the tree to die")
