"""What a worker and its master say to each other, apart from shared memory."""

import contextlib
import signal
import socket

# What a worker tells its master. A byte the other way wakes it.
READY, IDLE, FOUND_WORK, LEAVING = b"r", b"i", b"w", b"l"
HAS_ROOM = b"h"  # It runs some jobs, and is to be woken for more.
SUSPECT_WAITS = b"s"  # It has left a suspect to be run alone.
THREAD_RUNS_ON = b"t"  # It is exiting on the spot, as that is the only way to stop a job that timed out.
PAST_TIMEOUT = b"t"  # From the master, and no wake-up: one of the worker's many runs is.
_WATCH = 0x80  # From the master, plus a queue's position: wait in Redis for a job of that queue, and fetch.
# Python programs leave this one alone, and it is harmless to a job that resets its handler.
TIMEOUT_SIGNAL = signal.SIGURG


def to_watch(position: int) -> bytes:
    return bytes([_WATCH + position])


def queue_to_watch(words: bytes) -> int | None:
    """None if they call for a fetch at once."""
    return words[0] - _WATCH if len(words) == 1 and words[0] >= _WATCH else None


class Channel:
    """The worker's end."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)  # The app may have set a default timeout.
        self._sock = sock

    def tell(self, word: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # The master has died, and our own kill is on its way.
            self._sock.sendall(word)

    def listen(self) -> bytes:
        """Wait for the master's words. There are none if it has died."""
        try:
            return self._sock.recv(4096)
        except ConnectionError:
            return b""

    def drop_words(self) -> None:
        with contextlib.suppress(ConnectionError, BlockingIOError):
            self._sock.recv(4096, socket.MSG_DONTWAIT)

    def fileno(self) -> int:
        return self._sock.fileno()
