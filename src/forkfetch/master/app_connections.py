"""The app's connections. Processes that shared one would read each other's replies, so a child gets a dead one."""

import contextlib
import gc
import os
import re
import socket
import stat
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from redis.connection import AbstractConnection

from forkfetch.logs import app_handlers
from forkfetch.logs.logger import log
from forkfetch.master import app_processes

_MOST_DESCRIPTORS = 65536  # The system's own limit may be a billion.


class _Connection(NamedTuple):
    """It is the same under each of its descriptors."""

    inode: int
    own_address: Any
    peer_address: Any
    blocks: bool

    def __str__(self) -> str:
        address = self.peer_address or self.own_address
        return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address)


def _descriptors() -> Iterable[int]:
    try:
        return map(int, os.listdir("/dev/fd"))
    except OSError:  # macOS has that folder of its own, but on Linux it is a link into /proc.
        return range(_MOST_DESCRIPTORS)


def _inode_at(descriptor: int) -> int | None:
    """None unless it is an open socket or pipe."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_ino if stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode) else None


def _connection_at(descriptor: int) -> _Connection | None:
    """None for a socket that listens, takes datagrams or is one of a pair. Those are made to be shared."""
    if (inode := _inode_at(descriptor)) is not None:
        with contextlib.suppress(OSError):
            blocks = os.get_blocking(descriptor)
            view = socket.socket(fileno=descriptor)
            try:
                addresses = view.getsockname(), view.getpeername()
                if view.type != socket.SOCK_DGRAM and any(addresses):
                    return _Connection(inode, *addresses, blocks)
            finally:
                view.detach()
                os.set_blocking(descriptor, blocks)  # A default timeout has changed that.
    return None


def _pipes_of_subprocesses() -> Iterator[tuple[int, _Connection]]:
    for process in app_processes.answering_subprocesses():
        command = process.args[0] if isinstance(process.args, list | tuple) else process.args
        program = re.split(r"[\s=]", str(command))[0]  # The rest may hold a password.
        for pipe in (process.stdin, process.stdout, process.stderr):
            if pipe and not pipe.closed and (inode := _inode_at(descriptor := pipe.fileno())) is not None:
                name = f"the subprocess {program} (pid {process.pid})"
                yield descriptor, _Connection(inode, None, name, os.get_blocking(descriptor))


def _unsafe_to_share() -> dict[int, _Connection]:
    """By descriptor. Output is only written, and a service manager may have made the standard streams sockets."""
    found = {descriptor: each for descriptor in _descriptors() if (each := _connection_at(descriptor))}
    found.update(_pipes_of_subprocesses())
    spared = {found.get(descriptor) for descriptor in (0, 1, 2, *app_handlers.descriptors())}
    return {descriptor: each for descriptor, each in found.items() if each not in spared}


def _of_redis_py() -> Iterator[_Connection | None]:
    for each in gc.get_objects():
        if issubclass(type(each), AbstractConnection) and getattr(each, "_sock", None):
            yield _connection_at(each._sock.fileno())


def _put_dead_socket_at(descriptor: int, blocks: bool) -> None:
    """Closing it would free the number for another file, and a shutdown would end the master's connection too."""
    dead, other_end = socket.socketpair()
    with dead, other_end:
        dead.setblocking(blocks)
        os.dup2(dead.fileno(), descriptor, inheritable=False)


class AppConnections:
    """Make it before the master opens any connection of its own."""

    def __init__(self) -> None:
        self._at_fork = _unsafe_to_share()
        self._of_import = set(self._at_fork.values())
        # The pools of redis-py, like ours, start afresh in a fork.
        self._not_worth_a_warning = set(_of_redis_py()) if self._of_import else set()
        self._has_warned = False

    def before_hooks(self) -> None:
        if not self._has_warned:
            self._not_worth_a_warning |= set(_unsafe_to_share().values()) - self._of_import

    def after_hooks(self) -> None:
        """Listed here, since what a library opens in the child, by os.register_at_fork, is that child's own."""
        self._at_fork = _unsafe_to_share()
        if not self._has_warned and (left_open := set(self._at_fork.values()) - self._not_worth_a_warning):
            for address in sorted(set(map(str, left_open - set(_of_redis_py())))):
                log.warning(
                    "A connection to %s was opened before the fork. Workers cannot share it, so each finds it closed, "
                    "and a job that uses it fails unless its library connects again. Open it in "
                    "@app.on_worker_start, or close it in @app.before_fork.",
                    address,
                )
        self._has_warned = True

    def cut_in_child(self) -> None:
        for descriptor, connection in self._at_fork.items():
            if _inode_at(descriptor) == connection.inode:
                _put_dead_socket_at(descriptor, connection.blocks)
