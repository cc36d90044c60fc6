"""Writing whole lines to a pipe, socket, terminal or file that many processes share.

A pipe keeps a write whole only up to 4 KB, so writers take turns by a lock, which the kernel frees if one is killed.
"""

import ctypes
import fcntl
import mmap
import os
import select
import stat
import threading

from forkfetch.system import portable

_MOST_HELD = 128 * 1024
# Two locks. A process that cannot wait holds the first while it has lines, so that those that can let it go next.
_NEXT, _WRITING = 0, 1
_IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB


def _has_room(descriptor: int, milliseconds: int | None) -> bool:
    watch = select.poll()
    watch.register(descriptor, select.POLLOUT)
    return bool(watch.poll(milliseconds))


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            _has_room(descriptor, None)


def can_block(descriptor: int) -> bool:
    return stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) or os.isatty(descriptor)


class Destination:
    def __init__(self, descriptor: int) -> None:
        self._can_block = can_block(descriptor)
        self._takes_turns = self._can_block and not os.isatty(descriptor)
        self._own = portable.reopen_without_blocking(descriptor) if self._can_block else -1
        # Set while a line is half written. If its writer dies, the next ends that line rather than joining it.
        self._line_is_open = ctypes.c_bool.from_buffer(mmap.mmap(-1, 1))
        self.start_afresh()

    def start_afresh(self) -> None:
        """In a new process."""
        self.held = bytearray()
        self.dropped = 0
        self._inside_line = False
        self._threads = threading.RLock()

    def close(self) -> None:
        if self._can_block:
            os.close(self._own)

    def _lock(self, which: int, operation: int) -> bool:
        return not self._takes_turns or portable.lock_output(self._own, which, operation)

    def unlock(self) -> None:
        with self._threads:
            self._lock(_WRITING, fcntl.LOCK_UN)

    def write(self, descriptor: int, data: bytes) -> None:
        """Waits for as long as it takes, as any program does."""
        if not self._takes_turns:
            return _write_all(descriptor, data)
        with self._threads:
            try:
                self._lock(_NEXT, fcntl.LOCK_EX)
            finally:
                self._lock(_NEXT, fcntl.LOCK_UN)
            try:
                self._lock(_WRITING, fcntl.LOCK_EX)
                data = b"\n" + data if self._line_is_open.value else data
                self._line_is_open.value |= len(data) > select.PIPE_BUF
                _write_all(descriptor, data)
                self._line_is_open.value = False
            finally:
                self._lock(_WRITING, fcntl.LOCK_UN)
        return None

    def offer(self, descriptor: int, data: bytes) -> None:
        """Never waits. What cannot go now is held or, if much is held already, dropped."""
        if not self._can_block:
            return _write_all(descriptor, data)
        with self._threads:
            if self.held and len(self.held) + len(data) > _MOST_HELD:
                self.dropped += data.count(b"\n")
            else:
                self.held += data
        return self.write_some()

    def write_some(self) -> None:
        with self._threads:
            if not self.held:
                return
            self._lock(_NEXT, _IF_FREE)
            if not self._lock(_WRITING, _IF_FREE):
                return
            if self._takes_turns and self._line_is_open.value and not self._inside_line:
                self.held[:0], self._inside_line = b"\n", True
            try:
                while self.held and _has_room(self._own, 0):
                    size = self.held.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                    size = os.write(self._own, self.held[:size])
                    self._inside_line = self._line_is_open.value = self.held[size - 1 : size] != b"\n"
                    del self.held[:size]
            except BlockingIOError:
                pass
            except OSError:  # Nobody will ever read it.
                self.held.clear()
            if not self.held:
                self._inside_line = self._line_is_open.value = False
                self._lock(_NEXT, fcntl.LOCK_UN)
            if not self._inside_line:
                self._lock(_WRITING, fcntl.LOCK_UN)
