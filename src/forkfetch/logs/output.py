"""What a process shows: its title, and all that it prints or logs, which goes out in whole lines.

The streams themselves are diverted, below their buffers, since the app's handlers hold on to them.
"""

import atexit
import contextlib
import io
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from forkfetch.logs import logger
from forkfetch.logs.destination import Destination, can_block
from forkfetch.logs.logger import log
from forkfetch.logs.timed_handler import TimedHandler
from forkfetch.system import portable

_LONGEST_UNFINISHED_LINE = 1024 * 1024
_RETRY_PAUSE = 0.02
_LAST_WAIT = 0.5


class _DivertedStream:
    def __init__(self, stream: io.TextIOWrapper, raw: io.FileIO, destination: Destination) -> None:
        self.stream, self.raw, self.destination = stream, raw, destination
        self.start_afresh()
        self._flush_buffers = stream.flush
        vars(raw)["write"], vars(stream)["flush"] = self._write, self._flush

    def start_afresh(self) -> None:
        self._unfinished = bytearray()
        self._threads = threading.RLock()

    def remove(self) -> None:
        del vars(self.raw)["write"], vars(self.stream)["flush"]

    def _write(self, data: bytes) -> int:
        with self._threads:
            start = len(self._unfinished)
            self._unfinished += data
            size = len(self._unfinished)
            self._send(size if size > _LONGEST_UNFINISHED_LINE else self._unfinished.rfind(b"\n", start) + 1)
        return size - start

    def _flush(self) -> None:
        self._flush_buffers()
        with self._threads:
            self._send(len(self._unfinished))

    def _send(self, size: int) -> None:
        if size:
            data = bytes(self._unfinished[:size])
            del self._unfinished[:size]
            (self.destination.write if _may_wait else self.destination.offer)(self.raw.fileno(), data)


_may_wait = True
_lasts_until_exit = False
_streams: dict[int, _DivertedStream] = {}  # By the id of the raw file.
_destinations: dict[tuple[int, int], Destination] = {}
_timed_handlers: list[TimedHandler] = []


def _raw_file(stream: Any) -> io.FileIO | None:
    buffer = stream.buffer if isinstance(stream, io.TextIOWrapper) else None
    raw = getattr(buffer, "raw", buffer)
    return raw if isinstance(raw, io.FileIO) and not raw.closed else None


def keep_lines_whole() -> None:
    """Call it again once the app may have added handlers."""
    standard = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    stream: Any
    for stream in (*standard, *(getattr(handler, "stream", None) for handler in logger.handlers())):
        if (raw := _raw_file(stream)) and id(raw) not in _streams and (stream in standard or can_block(raw.fileno())):
            status = os.fstat(raw.fileno())
            if (file := (status.st_dev, status.st_ino)) not in _destinations:
                _destinations[file] = Destination(raw.fileno())
            _streams[id(raw)] = _DivertedStream(stream, raw, _destinations[file])


def never_wait(beat: float) -> None:
    """For a process that the fleet depends on. It must then call `write_some` in its loop, and `finish` at its end."""
    global _may_wait
    keep_lines_whole()
    _may_wait = False
    for handler in set(logger.handlers()):
        is_to_file = type(handler).emit in (logging.StreamHandler.emit, logging.FileHandler.emit)
        if not (is_to_file and _raw_file(getattr(handler, "stream", None))):
            _timed_handlers.append(TimedHandler(handler, beat / 2))


def write_some() -> float | None:
    """Returns when to call again."""
    for destination in _destinations.values():
        destination.write_some()
        if destination.dropped and not destination.held:
            dropped, destination.dropped = destination.dropped, 0
            log.warning("Dropped %d log lines, because nothing was reading the output.", dropped)
    for timed in _timed_handlers:
        if timed.dropped and timed.is_working:
            dropped, timed.dropped = timed.dropped, 0
            log.warning("Dropped %d log lines for the %s, which was too slow.", dropped, type(timed.handler).__name__)
    return time.monotonic() + _RETRY_PAUSE if any(each.held for each in _destinations.values()) else None


def unlock() -> None:
    """After a timeout, which may have been raised just as this process was giving up its turn to write."""
    for destination in _destinations.values():
        destination.unlock()


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It is closed, or nobody reads it any more.
            stream.flush()


def finish() -> None:
    flush()
    deadline = time.monotonic() + _LAST_WAIT
    while write_some() and time.monotonic() < deadline:
        time.sleep(0.002)


def _allow_waiting() -> None:
    global _may_wait
    _may_wait = True
    while _timed_handlers:
        _timed_handlers.pop().remove()


def keep_until_exit() -> None:
    """For a process that ends with its master. The app's threads and exit hooks may still log, and must not hang it."""
    global _lasts_until_exit
    _lasts_until_exit = True
    atexit.register(finish)


def restore() -> None:
    """For the program that embeds a master."""
    finish()
    if _lasts_until_exit:
        return
    _allow_waiting()
    while _streams:
        _streams.popitem()[1].remove()
    while _destinations:
        _destinations.popitem()[1].close()


def _after_fork() -> None:
    _allow_waiting()
    for stream in _streams.values():
        stream.start_afresh()
        stream.destination.start_afresh()


os.register_at_fork(after_in_child=_after_fork)


def show_state(state: str) -> None:
    portable.set_title(f"forkfetch: {logger.role} [{logger.printable(state)}]")


@contextlib.contextmanager
def own_title(state: str) -> Iterator[None]:
    """For the program that embeds a master, which gets its title back."""
    title = portable.get_title()
    show_state(state)
    try:
        yield
    finally:
        portable.set_title(title)
