"""A pipe whose reader copies it into a log file, and can stall as a log shipper does."""

import os
import threading
import time
from pathlib import Path


class LogPipe:
    def __init__(self, log: Path) -> None:
        read_end, write_end = os.pipe()
        self.write_end = open(write_end, "wb")  # noqa: SIM115
        self.pause = 0.0  # Seconds after each 4 KB that is read.
        self.ended = threading.Event()  # Every writer has closed it, and all is in the file.
        self._flowing = threading.Event()
        self._flowing.set()
        self._read_end = read_end
        self._lock = threading.Lock()
        log.touch()
        threading.Thread(target=self._copy, args=(log,), daemon=True).start()

    def block(self) -> None:
        """Stop reading, and fill the pipe with empty lines, so that the very next write has to wait."""
        self._flowing.clear()
        with self._lock:
            if not self.ended.is_set():
                filler = os.open(f"/proc/self/fd/{self._read_end}", os.O_WRONLY | os.O_NONBLOCK)
                try:
                    while True:
                        os.write(filler, b"\n" * 4096)
                        time.sleep(0.0005)  # The reader may still take one piece.
                except BlockingIOError:
                    os.close(filler)

    def unblock(self) -> None:
        self._flowing.set()

    def _copy(self, log: Path) -> None:
        with log.open("ab", buffering=0) as output:
            while self._flowing.wait() and (data := os.read(self._read_end, 4096)):
                output.write(data)
                time.sleep(self.pause)
        with self._lock:
            os.close(self._read_end)
            self.ended.set()
