"""What the journal shows of a worker that runs many jobs at once: how long it held each, and what may have ended it."""

import math
from bisect import bisect
from collections.abc import Iterator
from operator import attrgetter

from chaos import terms
from chaos.history import Run, WorkerLife
from chaos.journal import Event
from chaos.spans import Span, time_outside
from chaos.terms import Kind

TURN = 0.5  # The longest that a run waits for its turn at the loop or the GIL, as while a neighbour blocks it.
# After its job's last entry: the grace, the shutdown timeout, and time for the master to act on each.
RETIRING = terms.LEFTOVERS_GRACE + terms.SHUTDOWN_TIMEOUT + 2 * TURN


def waits_for_log(run: Run) -> list[Span]:
    """A line that cannot be written holds up the loop, and so every async job that shares it.

    A blocked loop does not count towards any timeout in its worker, so a thread runs on that much longer.
    The line holds the stream's lock too, which multiprocessing needs, since that flushes before it forks.
    """
    is_held_up = run.kind in (*terms.ON_THE_LOOP, *terms.TIMED_PLAIN, Kind.POOL)
    return run.worker.master.blocked_logs if run.worker.runs_many and is_held_up else []


def waits_for_redis(run: Run) -> list[Span]:
    """A job that stores checkpoints or adds members has requests of its own, which show nothing while they wait.

    Reading a checkpoint blocks the loop, and so holds up the jobs beside it too.
    """
    master = run.worker.master
    may_wait = run.kind in (*terms.RESUMING, *terms.ADDING) or (master.setup.flows and run.worker.runs_many)
    return master.late_messages + master.outages if may_wait else []


def _stops(worker: WorkerLife, *pids: int | None) -> list[Span]:
    return [(start, end) for start, end, pid in worker.master.freezes if not pids or pid in pids]


def next_start(worker: WorkerLife, moment: float) -> float:
    at = bisect(worker.runs, moment, key=attrgetter("start"))
    return worker.runs[at].start if at < len(worker.runs) else math.inf


def settled_by(run: Run) -> float:
    """When Redis surely knew how it ended: once its lane was reused, or two later replies had started runs.

    The first of those may answer a request that was sent before it ended.
    """
    if not run.outcome or run.may_be_interrupted:  # Which is held until all that it started is gone.
        return run.followed_at
    return min(run.followed_at, next_start(run.worker, next_start(run.worker, run.end + TURN) + TURN))


def maybe_held(run: Run, since: float, until: float) -> bool:
    """The first reply to arrive after `until` may have been sent before it."""
    return settled_by(run) >= since and run.start <= next_start(run.worker, until) + TURN


def lost_with_worker(run: Run, died_at: float) -> bool:
    """The master finds a success in shared memory, unless its result is too large or it adds to its batch.

    Only Redis is told of a failure.
    """
    if settled_by(run) < math.inf:
        return False
    if run.outcome == Event.SUCCEEDED and run.kind not in (Kind.LARGE, *terms.ADDING) and not run.may_be_interrupted:
        held_up = _stops(run.worker, None, run.worker.pid) + waits_for_log(run) + waits_for_redis(run)
        return time_outside(held_up, run.end, died_at) < TURN
    return True


def cut_short(worker: WorkerLife) -> list[Run]:
    return [run for run in worker.latest.values() if not run.outcome]


def poisons(worker: WorkerLife) -> list[Run]:
    return [run for run in cut_short(worker) if run.kind in terms.POISONS]


def last_entry(worker: WorkerLife) -> float:
    """A process that a run started can outlive the worker, so only starts and ends count."""
    return max(run.end for run in worker.latest.values())


def _timed(worker: WorkerLife) -> list[Run]:
    return [run for run in worker.latest.values() if run.may_be_interrupted]


def freezes_past_timeout(worker: WorkerLife) -> Iterator[tuple[float, float]]:
    """When it may have been killed for not hearing of a timeout."""
    for start, end, pid in worker.master.freezes:
        is_its_last = pid in (None, worker.pid) and last_entry(worker) < end + TURN
        if is_its_last and end - start > terms.KILL_GRACE - TURN and _timed(worker):
            yield start, end + TURN


def earliest_retirement(worker: WorkerLife) -> float:
    """When it may first have been killed for a job that outran its timeout, with other jobs still running."""
    moments = [math.inf]
    for run in _timed(worker):
        held_up = _stops(worker) + worker.master.blocked_logs + waits_for_redis(run)
        if time_outside(held_up, run.last_seen, last_entry(worker)) < RETIRING:
            grace = terms.LEFTOVERS_GRACE if run.outcome else terms.KILL_GRACE
            # Its clock starts before its first entry.
            deadline = run.start - TURN / 2 + terms.TIMEOUT if run.kind in terms.TIMED else run.cancelled_at
            moments.append(max(deadline, run.end) + grace + terms.SHUTDOWN_TIMEOUT)
    return min(moments)
