"""What a process shows apart from its log: its title, and what it has printed."""

import sys

from setproctitle import setproctitle

from forkfetch.runtime import logs


def show_state(state: str) -> None:
    setproctitle(f"forkfetch: {logs.role} [{logs.printable(state)}]")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue  # It is closed, or nobody reads it any more.
