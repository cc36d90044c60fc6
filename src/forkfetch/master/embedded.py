"""The server that runs in ./.forkfetch when no URL is set. It lives as long as any master there does."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from forkfetch.errors import ConfigError
from forkfetch.logs import logger
from forkfetch.master.children import Forker
from forkfetch.master.keeper import Keeper
from forkfetch.protocol import server
from forkfetch.redis import Connection
from forkfetch.redis.address import EMBEDDED_SOCKET, Address
from forkfetch.redis.errors import StoreError

_START_SECONDS = 3.0
_STOP_SECONDS = 10.0
# With `appendfsync no` each write reaches the kernel before its reply, so it survives kill -9 but not a power cut.
_OPTIONS = (
    "--port", "0", "--unixsocket", EMBEDDED_SOCKET, "--unixsocketperm", "700", "--save", "",
    "--appendonly", "yes", "--appendfsync", "no", "--logfile", "redis.log",
)  # fmt: skip


def _lock_if_free(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class EmbeddedServer:
    """Two file locks decide: every master shares `masters.lock`, and the server itself holds `server.lock`."""

    def __init__(self, address: Address, forker: Forker, keeper: Keeper) -> None:
        assert address.embedded is not None
        self.address = address
        self.folder: Path = address.embedded
        self.forker = forker
        self.keeper = keeper
        self.process: subprocess.Popen[bytes] | None = None
        self.start_allowed_at = 0.0
        binary = shutil.which("redis-server") or shutil.which("valkey-server")
        if binary is None:
            raise ConfigError(
                "No Redis URL is set, and there is no redis-server or valkey-server on PATH to run instead. "
                "Set REDIS_URL, or install Redis."
            )
        self.binary = os.path.abspath(binary)

    def __enter__(self) -> "EmbeddedServer":
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self.folder.chmod(0o700)
            (self.folder / ".gitignore").write_text("*\n")
            self.share = os.open(self.folder / "masters.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise ConfigError(
                f"No Redis URL is set, and {self.folder} cannot be used ({error}). Set REDIS_URL."
            ) from None
        fcntl.flock(self.share, fcntl.LOCK_SH)
        self.forker.close_in_child.append(self._close_elsewhere)
        self.keeper.after_death.append(self._leave)
        self.keeper.tend()
        try:
            self._start_and_wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.keeper.supervised.stop()
        self._leave()
        os.close(self.share)

    def _close_elsewhere(self) -> None:
        """The keeper leaves on behalf of a master that is killed."""
        self.process = None
        if logger.role != self.keeper.supervised.role:
            os.close(self.share)

    @contextlib.contextmanager
    def _server_lock(self) -> Iterator[int]:
        descriptor = os.open(self.folder / "server.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def ensure_running(self) -> None:
        if (self.process is not None and self.process.poll() is None) or time.monotonic() < self.start_allowed_at:
            return
        with contextlib.suppress(FileNotFoundError), self._server_lock() as lock:
            if _lock_if_free(lock):
                self.start_allowed_at = time.monotonic() + 1
                with (self.folder / "redis.log").open("ab") as output:
                    self.process = subprocess.Popen(
                        [self.binary, *_OPTIONS], cwd=self.folder, pass_fds=[lock], start_new_session=True,
                        stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                    )  # fmt: skip

    def _start_and_wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.ensure_running()
            with Connection(self.address) as connection, contextlib.suppress(StoreError):
                server.ping(connection)
                return
            if self.process is not None and self.process.poll():
                raise ConfigError(f"The embedded {self.binary} would not start. See {self.folder / 'redis.log'}.")
            time.sleep(0.01)

    def _leave(self) -> None:
        fcntl.flock(self.share, fcntl.LOCK_UN)
        if not _lock_if_free(self.share):
            return
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(FileNotFoundError), self._server_lock() as lock:
            while not _lock_if_free(lock) and time.monotonic() < deadline:
                with Connection(self.address, timeout=1) as connection, contextlib.suppress(StoreError):
                    server.shut_down(connection)
                time.sleep(0.01)
        if self.process is not None:
            self.process.terminate()  # For when its folder was deleted under it.
            self.process.wait()
