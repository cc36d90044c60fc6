"""A master beats, stops on time, counts its runs, and kills no worker for a freeze that was none.

Neither a blocked log nor latency excuses it.
"""

import math
from collections.abc import Iterator

from chaos import causes, terms
from chaos.history import History
from chaos.journal import Event

TIME_TO_EXIT = 2.5  # After the shutdown timeout: to kill its workers and give their jobs back, on a busy machine.


def stopped_beating(history: History) -> Iterator[str]:
    for master in history.masters.values():
        lapses = list(causes.lapses(master))
        for moment in master.seen_silent_at:
            if not any(since <= moment <= until for since, until in lapses):
                yield f"master {master.number} had no heartbeat at {moment:.3f}"
                break


def stopped_late(history: History) -> Iterator[str]:
    for master in history.masters.values():
        if master.told_to_stop_at < math.inf:
            took = causes.free_time(master, master.told_to_stop_at, min(master.killed_at, master.exited_at))
            if took > terms.SHUTDOWN_TIMEOUT + TIME_TO_EXIT:
                yield f"master {master.number} was still running {took:.1f} s after TERM"


def killed_wrongly(history: History) -> Iterator[str]:
    """That counts a crash against every job in the worker."""
    for master in history.masters.values():
        stopped = {freeze.pid for freeze in master.freezes}
        for pid in master.taken_for_frozen:
            if not stopped & {pid, None}:
                yield f"pid {pid} of master {master.number}"


def miscounted(history: History) -> Iterator[str]:
    """None counts twice. A master that was killed or cut off may lose some, and a worker the last of each lane."""
    least = most = 0
    for master in history.masters.values():
        for worker in master.workers.values():
            returned = sum(run.outcome == Event.SUCCEEDED for run in worker.runs)
            most += sum(run.outcome != Event.FAILED for run in worker.runs)
            if master.killed_at == math.inf and not master.outages:
                least += max(returned - len(worker.latest), 0)
    successes, runs = history.counted or (most, most)
    if successes > most or runs < least:
        yield f"it has {successes:,} successes in {runs:,} runs, and the journal from {least:,} to {most:,}"
