"""Work that shows in the journal as it goes. Also: `python -m chaos.working KIND JOB ATTEMPT WORKER_PID LANE`."""

import sys
import time

from chaos.journal import Event, Journal, RunId

STEP = 0.005
UNTIL_STOPPED = 120  # Seconds. It has an end, in case the chaos run is itself killed.

journal = Journal.from_environment()


def work(run: RunId, seconds: float = UNTIL_STOPPED) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        journal.add(Event.WORKING, *run)
        time.sleep(min(left, STEP))


def command(run: RunId) -> list[str]:
    """For a process that works until it is stopped."""
    return [sys.executable, "-S", "-m", "chaos.working", *(str(int(part)) for part in run)]


if __name__ == "__main__":
    work(RunId(*map(int, sys.argv[1:])))
