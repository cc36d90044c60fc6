"""The master's signals. Handlers only take a note; a byte on a pipe ends the loop's wait."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
HANDLED = (*STOP_SIGNALS, signal.SIGTSTP, signal.SIGCHLD)


class StoppedWhileBooting(BaseException):
    pass


class Signals:
    def __init__(self) -> None:
        self.stop_asked_at: float | None = None
        self.hurry = False
        self.quiet = False
        self._abort = False

    def __enter__(self) -> "Signals":
        self.read_end, self._write_end = os.pipe()
        os.set_blocking(self.read_end, False)
        os.set_blocking(self._write_end, False)
        self._old_handlers = {number: signal.getsignal(number) for number in HANDLED}
        self._old_wakeup = self._install()
        return self

    def __exit__(self, *_: object) -> None:
        signal.set_wakeup_fd(self._old_wakeup)
        for number, handler in self._old_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        self._close()

    def _install(self) -> int:
        for number in HANDLED:
            signal.signal(number, self.note)
        return signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)

    def _close(self) -> None:
        os.close(self.read_end)
        os.close(self._write_end)

    def note(self, number: int, _frame: object = None) -> None:
        if number == signal.SIGTSTP:
            self.quiet = True
        elif number in STOP_SIGNALS:
            if self.stop_asked_at is None:
                self.stop_asked_at = time.monotonic()
            elif time.monotonic() - self.stop_asked_at > 1:  # Sooner, it is the same request by another route.
                self.hurry = True
            if self._abort:
                self._abort = False
                raise StoppedWhileBooting

    @contextlib.contextmanager
    def abort_on_stop(self) -> Iterator[None]:
        """Around the app's import, which may take long and may set handlers of its own."""
        self._abort = True
        try:
            yield
        finally:
            self._abort = False
            self._install()

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.read_end, 4096)

    def leave_to_master(self) -> None:
        """In a child. Not SIG_IGN, which the programs that a job starts would inherit."""
        signal.set_wakeup_fd(-1)
        self._close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.ignore_stops()

    @staticmethod
    def ignore_stops() -> None:
        for number in (*STOP_SIGNALS, signal.SIGTSTP):
            signal.signal(number, lambda *_: None)
