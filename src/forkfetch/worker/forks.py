"""A process that a job forks has the signal handlers of a plain program, and ends as one does."""

import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

from forkfetch.logs import output
from forkfetch.worker.channel import TIMEOUT_SIGNAL

_PLAIN = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTSTP: signal.SIG_DFL,
    TIMEOUT_SIGNAL: signal.SIG_DFL,
}


def give_plain_signals() -> None:
    """Call it before any of the app's code runs. A handler that the app sets is inherited, as anywhere."""
    saved = threading.local()

    def block() -> None:  # Or a terminate() straight after the fork would meet our handler, and be lost.
        saved.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PLAIN)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, saved.mask)

    def reset() -> None:
        for number, plain in _PLAIN.items():
            if getattr(signal.getsignal(number), "__module__", "").startswith("forkfetch."):
                signal.signal(number, plain)  # type: ignore[arg-type]
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def exit_child(error: BaseException | None) -> NoReturn:
    """Where it has returned from the job, or raised out of it. It must not go on as a second worker."""
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif isinstance(error, SystemExit):
            print(error.code, file=sys.stderr)
        elif error is not None:
            traceback.print_exception(error)
        output.flush()
    finally:
        os._exit(status & 0xFF)
