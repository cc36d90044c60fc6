"""A limit on the time that one of the app's log handlers, such as one for syslog or mail, may take from a loop."""

import logging
import signal
import threading
import time

WINDOW = 10.0


class _OutOfTime(BaseException):
    pass


def _interrupt(*_: object) -> None:
    raise _OutOfTime


class TimedHandler:
    """It gets `allowance` seconds in each window. Records beyond that are dropped, for this handler alone."""

    def __init__(self, handler: logging.Handler, allowance: float) -> None:
        self.handler = handler
        self.dropped = 0
        self.is_working = True
        self._allowance = self._left = allowance
        self._window_ends = 0.0
        self._handle = handler.handle
        vars(handler)["handle"] = self._handle_in_time

    def remove(self) -> None:
        vars(self.handler).pop("handle", None)

    def _handle_in_time(self, record: logging.LogRecord) -> object:
        if threading.current_thread() is not threading.main_thread():
            return self._handle(record)
        started = time.monotonic()
        if started > self._window_ends:
            self._left, self._window_ends = self._allowance, started + WINDOW
        self.is_working = self._left > 0.001 and self._handle_within(self._left, record)
        self.dropped += not self.is_working
        self._left -= time.monotonic() - started
        return self.is_working

    def _handle_within(self, seconds: float, record: logging.LogRecord) -> bool:
        their_handler, their_timer = signal.signal(signal.SIGALRM, _interrupt), (0.0, 0.0)
        try:
            try:
                their_timer = signal.setitimer(signal.ITIMER_REAL, seconds)
                self._handle(record)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfTime:
            if getattr(self.handler, "sock", None):  # Half a record would garble the rest. It connects again.
                self.handler.close()
            return False
        finally:
            signal.signal(signal.SIGALRM, their_handler or signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, *their_timer)
        return True
