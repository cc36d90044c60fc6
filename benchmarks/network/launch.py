"""Run one of this package's servers for the length of a trial."""

import resource
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.contenders.contender import ROOT


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int


def allow_many_sockets() -> None:
    """Children inherit the limit, and a usual 1,024 is less than one connection for each running job."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextmanager
def serving(module: str, *arguments: object) -> Iterator[Server]:
    """The server inherits a socket that already listens, so nobody has to wait for it to start."""
    with socket.create_server(("127.0.0.1", 0), backlog=65_535) as listener:
        command = [sys.executable, "-m", f"benchmarks.network.{module}", *map(str, [listener.fileno(), *arguments])]
        server = Server(subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()]), listener.getsockname()[1])
    try:
        yield server
        if status := server.process.poll():
            raise ChildProcessError(f"{module} exited with {status}")
    finally:
        server.process.kill()
        server.process.wait()
