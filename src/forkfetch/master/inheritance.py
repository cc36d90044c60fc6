"""What the app's import leaves that a fork cannot share safely. Some is put right, and the rest warned of at boot."""

import contextlib
import gc
import os
import random
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

from redis.connection import AbstractConnection

from forkfetch.api.registry import JobRegistry
from forkfetch.logs import log_queues
from forkfetch.logs.logger import log

_QUEUE_FEEDER = "QueueFeederThread"


def mend_in_child() -> None:
    if "numpy.random" in sys.modules:  # Python does this for its own `random`.
        sys.modules["numpy.random"].seed()
    log_queues.mend_in_child()


def warn_of_threads() -> None:
    for thread in threading.enumerate():
        is_harmless = (
            thread.name.startswith("forkfetch") or thread.name == _QUEUE_FEEDER or log_queues.listener_of(thread)
        )
        if thread is not threading.current_thread() and not is_harmless:
            log.warning(
                "Thread %r is running, but workers will not have it, and a lock that it holds can hang them. "
                "Start it in @app.on_worker_start, or use --no-preload.",
                thread.name,
            )


def _is_generator(cls: type) -> bool:
    if issubclass(cls, random.Random):
        return not issubclass(cls, random.SystemRandom)
    return cls.__name__ in ("Generator", "RandomState") and cls.__module__.startswith(("numpy.", "torch"))


def warn_of_generators(registry: JobRegistry) -> None:
    """The globals of the app's own modules. One may have been seeded on purpose, so it is left as it is."""
    packages = {str(getattr(job.function, "__module__", "")).partition(".")[0] for job in registry.jobs.values()}
    here = os.getcwd() + os.sep
    names: dict[int, str] = {}
    for module_name, module in list(sys.modules.items()):
        variables = vars(module) if type(module) is ModuleType else {}
        file = variables.get("__file__") or ""
        is_local = file.startswith(here) and not file.startswith((sys.prefix, sys.base_prefix))
        if is_local or module_name.partition(".")[0] in packages:
            found = (item for item in variables.items() if _is_generator(type(item[1])))
            names |= {id(generator): f"{module_name}.{name}" for name, generator in found}
    for name in names.values():
        log.warning(
            "%s is a random generator that was made at import, so all workers start with the same numbers in it. "
            "Make it in @app.on_worker_start, or use --no-preload.",
            name,
        )


def _open_sockets() -> set[tuple[int, int]]:
    """Each one's descriptor and inode. A service manager may have made the standard streams sockets."""
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if descriptor > 2 and stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                    found.add((descriptor, status.st_ino))
    return found


def _peer(descriptor: int) -> str | None:
    """None unless it is a connection, on which two processes would read each other's replies."""
    blocks = os.get_blocking(descriptor)
    try:
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            peer = copy.getpeername() if copy.type == socket.SOCK_STREAM else None
    except OSError:
        return None
    finally:
        os.set_blocking(descriptor, blocks)  # A default timeout would have changed that, for the original too.
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else os.fsdecode(peer or "") or None


def _of_redis_py() -> Iterator[int]:
    """Its pools, like ours, start afresh in a fork."""
    for each in gc.get_objects():
        if issubclass(type(each), AbstractConnection) and getattr(each, "_sock", None):
            yield each._sock.fileno()


class OpenConnections:
    """Made before the master opens any of its own."""

    def __init__(self) -> None:
        peers = {each: peer for each in _open_sockets() if (peer := _peer(each[0]))}
        safe = set(_of_redis_py()) if peers else ()
        self._peers = {each: peer for each, peer in peers.items() if each[0] not in safe}

    def warn_once(self) -> None:
        """After the before_fork hooks, which may close them."""
        if self._peers:
            for peer in sorted({self._peers[each] for each in self._peers.keys() & _open_sockets()}):
                log.warning(
                    "A connection to %s was opened at import. Workers will share it, and can read each other's "
                    "replies. Close it in @app.before_fork, open it in @app.on_worker_start, or use --no-preload.",
                    peer,
                )
            self._peers = {}
