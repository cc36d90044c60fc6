"""--reload: a process that runs its own command again as a master, and replaces that one whenever code is saved."""

import contextlib
import glob
import importlib.util
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

from forkfetch.api.app import App
from forkfetch.errors import ConfigError
from forkfetch.logs import logger, output
from forkfetch.logs.logger import log
from forkfetch.master.children import Forker, describe_exit_code
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.keeper import Keeper
from forkfetch.master.signals import Signals
from forkfetch.redis import address
from forkfetch.system import loader, portable
from forkfetch.system.settings import Settings

_VARIABLE = "FORKFETCH_UNDER_RELOADER"
_TICK_MS = 100


class Link:
    """A reloaded master's end of a socket to its reloader."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    @classmethod
    def take(cls) -> "Link | None":
        """None unless this process is such a master."""
        parent, _, descriptor = os.environ.pop(_VARIABLE, "").partition(" ")
        if not descriptor:
            return None
        portable.die_with(int(parent))
        os.set_inheritable(int(descriptor), False)
        return cls(int(descriptor))

    def report(self, embedded: Path | None) -> None:
        with self._socket, contextlib.suppress(OSError):
            if embedded is not None:
                self._socket.send(os.fsencode(embedded))


def _folders(target: App | str) -> list[Path]:
    """The current one, that of the script that is run, such as manage.py, and that of the app's package."""
    found = [Path.cwd()]
    if isinstance(target, str):
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(loader.module_name(target).partition(".")[0])  # Which imports nothing.
            if spec is not None:
                found += map(Path, spec.submodule_search_locations or [os.path.dirname(spec.origin or "")])
    elif script := getattr(sys.modules["__main__"], "__file__", None):
        found.append(Path(script).parent)
    folders = {folder.resolve() for folder in found if folder.is_dir()}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _saves(folders: list[Path]) -> Generator[set[Path], None, None]:
    """The Python files that have changed in each tick."""
    try:
        import watchfiles
    except ModuleNotFoundError:
        raise ConfigError('--reload needs watchfiles. Install the reload extra: pip install ".[reload]".') from None
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    ignored = {*watchfiles.DefaultFilter.ignore_dirs, "site-packages"}

    def is_code(path: Path, change: watchfiles.Change) -> bool:
        inside = next((path.relative_to(folder) for folder in folders if path.is_relative_to(folder)), path)
        if path.name.startswith(".") or not ignored.isdisjoint(inside.parts):
            return False
        # A folder that is moved or copied in is one change, whatever it holds.
        return path.suffix == ".py" or (change is watchfiles.Change.added and bool(glob.glob("*.py", root_dir=path)))

    try:  # Filtered here, since watchfiles would not come back while other files kept changing.
        for changes in watchfiles.watch(
            *folders, watch_filter=None, debounce=3 * _TICK_MS, rust_timeout=_TICK_MS, yield_on_timeout=True,
            ignore_permission_denied=True,
        ):  # fmt: skip
            yield {path for change, name in changes if is_code(path := Path(name), change)}
    except OSError as error:
        raise ConfigError(
            f"--reload cannot watch {', '.join(map(str, folders))}: {error}. Run it in a smaller folder, or set "
            "WATCHFILES_FORCE_POLLING=1."
        ) from None


class Reloader:
    def __init__(self, signals: Signals, cleanup: contextlib.ExitStack) -> None:
        self._signals, self._cleanup = signals, cleanup
        self._ours, self._theirs = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
        self._ours.setblocking(False)
        self._master: subprocess.Popen[bytes] | None = None
        self._embedded: EmbeddedServer | None = None
        self._is_replacing = False
        self._sent: set[str] = set()

    def run(self, saves: Iterator[set[Path]]) -> None:
        next(saves)  # It watches from now on.
        self._start()
        for saved in saves:
            self._hold_embedded_server()
            for path in saved:  # Python trusts bytecode of the same size and second.
                with contextlib.suppress(OSError):
                    os.unlink(importlib.util.cache_from_source(path))
            if saved and not self._is_replacing:
                log.info("%s has changed, so the workers restart.", os.path.relpath(min(saved)))
                self._is_replacing = True
            self._pass_signals_on()
            if self._master is not None and (code := self._master.poll()) is not None:
                self._master = None
                if not (self._is_replacing or self._signals.stop_asked_at):
                    if code == 0:
                        return
                    log.error("The master %s. It starts again at the next save.", describe_exit_code(code))
            if self._master is None and self._signals.stop_asked_at:
                return
            if self._master is None and self._is_replacing and not saved:
                self._start()

    def stop_master(self) -> None:
        if self._master is not None:
            self._master.terminate()
            self._master.wait()

    def _start(self) -> None:
        descriptor = self._theirs.fileno()
        self._master = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]], env={**os.environ, _VARIABLE: f"{os.getpid()} {descriptor}"},
            pass_fds=[descriptor], stdin=subprocess.DEVNULL, start_new_session=True,
        )  # fmt: skip
        self._is_replacing, self._signals.quiet, self._sent = False, False, set()

    def _pass_signals_on(self) -> None:
        """Each reason once. A second TERM cuts the master's wait for its jobs short."""
        reasons = {
            "quiet": (self._signals.quiet, signal.SIGTSTP),
            "stop": (self._is_replacing or self._signals.stop_asked_at, signal.SIGTERM),
            "hurry": (self._signals.hurry, signal.SIGTERM),
        }
        for reason, (applies, number) in reasons.items():
            if applies and self._master is not None and reason not in self._sent:
                self._sent.add(reason)
                self._master.send_signal(number)

    def _hold_embedded_server(self) -> None:
        """As a second master would, so that it outlasts each one."""
        try:
            folder = Path(os.fsdecode(self._ours.recv(4096)))
        except BlockingIOError:
            return
        if self._embedded is None:
            forker = Forker(self._signals, f"reloader:{os.getpid()}")
            keeper = self._cleanup.enter_context(Keeper(forker))
            self._embedded = self._cleanup.enter_context(EmbeddedServer(address.embedded_in(folder), forker, keeper))


def run(target: App | str, settings: Settings) -> None:
    if sys.argv[0] in ("", "-"):
        raise ConfigError("reload runs this program again, which a prompt cannot be. Put it in a file.")
    with contextlib.ExitStack() as cleanup:
        signals = cleanup.enter_context(Signals())
        logger.role = "reloader"
        cleanup.callback(setattr, logger, "role", "master")
        logger.configure(settings.log_level, settings.log_format)
        cleanup.enter_context(output.own_title("watching"))
        folders = _folders(target)
        saves = cleanup.enter_context(contextlib.closing(_saves(folders)))
        log.info("Watching the Python files in %s.", ", ".join(map(str, folders)))
        reloader = Reloader(signals, cleanup)
        try:
            reloader.run(saves)
        finally:
            reloader.stop_master()
