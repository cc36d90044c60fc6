"""A throwaway Redis on a free loopback port."""

import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

import redis

from harness.ports import free_port
from harness.waiting import wait_for


def server_binary() -> str:
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if found is None:
        raise RuntimeError("Neither redis-server nor valkey-server is on PATH. Run this through make.")
    return found


class RedisServer:
    """`options` are redis-server's own, such as `"--appendonly", "yes"`. Data and log go in `folder`."""

    namespace = ""  # Of the apps that are to use it.

    def __init__(self, folder: Path, *options: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.options = options
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        return [server_binary(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.options]

    def start(self) -> "RedisServer":
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log)
        wait_for(self._answers, f"Redis to start in {self.folder}")
        return self

    def _answers(self) -> bool:
        assert self.process is not None
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "server.log").read_text())
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as probe:
                probe.sendall(b"PING\r\n")
                return not probe.recv(100).startswith(b"-LOADING")
        except OSError:
            return False

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def client(self, **options: Any) -> redis.Redis:
        return redis.Redis.from_url(self.url, protocol=2, **{"socket_timeout": 60, **options})

    def __enter__(self) -> "RedisServer":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
