"""The causes for which a job may run twice. Each is judged from the faults dealt, never from the fleet's own word."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator
from operator import attrgetter

from chaos import neighbours, terms
from chaos.history import Job, MasterLife, Run
from chaos.journal import Event
from chaos.spans import Span, time_outside

POISON = "it killed its own worker"
WORKER_KILLED = "its worker was killed while running it"
DEADLINE = "it was running at the shutdown deadline"
MASTER_DIED = "its master died while it was running"
UNACKNOWLEDGED = "its master died before acknowledging it"
LAPSE = "its master lost Redis for longer than the TTL"
NEIGHBOUR = "a job beside it killed their worker"
RETIRED = "its worker was replaced for a job past its timeout"
REQUEUED = "it raised Requeue as its master stopped"
ALL = (POISON, WORKER_KILLED, NEIGHBOUR, RETIRED, DEADLINE, REQUEUED, MASTER_DIED, UNACKNOWLEDGED, LAPSE)

UNACKNOWLEDGED_WORK = 0.1
RECONNECTING = 1.1  # After an outage a master may still be waiting out one reply's deadline.

_start = attrgetter("start")


def lapses(master: MasterLife) -> Iterator[tuple[float, float]]:
    """When its heartbeat may have been gone. Outages that leave it no time to reconnect count as one."""
    began = ended = -math.inf
    for start, end in [*sorted(master.outages), (math.inf, math.inf)]:
        if start > ended:
            if (expiry := began + 0.9 * terms.HEARTBEAT_TTL) < ended:  # The last beat came up to a tenth earlier.
                yield expiry, ended
            began = start
        ended = max(ended, end + RECONNECTING)


def _maybe_held(run: Run, since: float, until: float) -> bool:
    """Whether it ran between these moments, give or take 100 ms of its worker's work.

    The job that was running at either moment may take any time, so it is no part of the 100 ms.
    """
    if run.worker.runs_many:
        return neighbours.maybe_held(run, since, until)
    runs = run.worker.runs
    last_before = bisect(runs, since, key=_start) - 1
    if run.index < last_before and runs[last_before - 1].end - run.end > UNACKNOWLEDGED_WORK:
        return False
    first_after = bisect(runs, until, key=_start)
    return run.index <= first_after or runs[run.index - 1].end - runs[first_after].start <= UNACKNOWLEDGED_WORK


def in_lapse(run: Run) -> bool:
    return any(_maybe_held(run, *lapse) for lapse in lapses(run.worker.master))


def may_overlap(run: Run, moment: float) -> bool:
    """Whether, by this moment, its job and permits may have been taken away with nobody able to stop it."""
    master = run.worker.master
    if master.killed_at < moment and any(
        pid is None and start <= master.killed_at <= end for start, end, pid in master.freezes
    ):
        return True  # What was to kill the job's processes was stopped with them, and they are continued together.
    return any(since < min(moment, run.last_seen) and _maybe_held(run, since, until) for since, until in lapses(master))


def free_time(
    master: MasterLife, since: float, until: float, *, worker_pid: int | None = None, also: Iterable[Span] = ()
) -> float:
    """How much of this time no fault held up the master, or that worker. A blocked log counts only if in `also`."""
    held_up = [(start, end + RECONNECTING) for start, end in master.outages]
    held_up += [(start, end) for start, end, pid in master.freezes if pid == worker_pid]
    return time_outside([*held_up, *also], since, until)


def died_at(master: MasterLife) -> float:
    """When it was killed or, if it was cut off from Redis while it stopped, when that began."""
    stop, exited = master.told_to_stop_at, master.exited_at
    cut_off = any(start < exited and stop < end + RECONNECTING for start, end in master.outages)
    return min(master.killed_at, stop if cut_off else math.inf)


def _lost_with_worker(run: Run, died_at: float) -> bool:
    return neighbours.lost_with_worker(run, died_at) if run.worker.runs_many else run is run.worker.runs[-1]


def lost_with_master(run: Run, *, before: float) -> str | None:
    """Why its master may not have recorded how the run ended."""
    master = run.worker.master
    if died_at(master) < before and _maybe_held(run, math.inf, math.inf):
        return UNACKNOWLEDGED if run.outcome else MASTER_DIED if run.followed_at == math.inf else None
    deadline = master.told_to_stop_at + terms.SHUTDOWN_TIMEOUT
    if deadline < min(master.exited_at, before) and _lost_with_worker(run, deadline):
        return DEADLINE
    return LAPSE if in_lapse(run) else None


def _among_many(run: Run, before: float) -> str | None:
    worker = run.worker
    heeds_stopping = run.kind in (*terms.TIMED_PLAIN, terms.Kind.LONG)
    if heeds_stopping and run.outcome == Event.FAILED and worker.master.told_to_stop_at < run.end:
        return REQUEUED
    if any(each.start < before and _lost_with_worker(run, each.start) for each in neighbours.poisons(worker)):
        return NEIGHBOUR
    frozen = (start + terms.KILL_GRACE - neighbours.TURN for start, _ in neighbours.freezes_past_timeout(worker))
    ended_at = min([neighbours.earliest_retirement(worker), *frozen])
    return RETIRED if ended_at < before and _lost_with_worker(run, ended_at) else None


def cause(job: Job, run: Run, *, before: float) -> str | None:
    """Why this run may not have counted, given that the job started again by `before`."""
    if job.kind in terms.POISONS:
        return POISON
    killed_at = run.worker.master.killed_workers.get(run.worker.pid)
    if killed_at is not None and _lost_with_worker(run, killed_at):
        return WORKER_KILLED
    return (_among_many(run, before) if run.worker.runs_many else None) or lost_with_master(run, before=before)
