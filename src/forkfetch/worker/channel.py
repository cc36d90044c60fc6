"""What a worker and its master say to each other, apart from shared memory."""

import contextlib
import signal
import socket

# What a worker tells its master. Any byte the other way wakes it.
READY, IDLE, FOUND_WORK, LEAVING = b"r", b"i", b"w", b"l"
THREAD_RUNS_ON = b"t"  # It is exiting on the spot, as that is the only way to stop a job that timed out.
# Python programs leave this one alone, and it is harmless to a job that resets its handler.
TIMEOUT_SIGNAL = signal.SIGURG


class Channel:
    """The worker's end."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock

    def tell(self, word: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # The master has died, and our own kill is on its way.
            self._sock.sendall(word)

    def sleep(self) -> bool:
        """Until the master wakes this worker. False if it has died."""
        try:
            return bool(self._sock.recv(64))
        except ConnectionError:
            return False
