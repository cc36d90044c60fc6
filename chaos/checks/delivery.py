"""Every job runs, whole and in its turn, and again only for a cause."""

import json
import math
from collections.abc import Iterator
from itertools import pairwise

from chaos import causes, terms
from chaos.history import History, Job
from chaos.journal import Event
from chaos.terms import Kind

CLOCKS_DIFFER_BY = 0.005  # Redis keeps wall time, and the journal monotonic time.
STARTING = 1.0  # From a worker's look at a job's expiry to the job's first line, on a busy machine.
CATCHES_UP_AFTER = 2  # One run stands for all the ticks of a pause that is longer.
LATEST_TICK = 3.0  # Seconds, for a housekeeper to be replaced.


def _replaced(history: History, buried: set[int]) -> set[int]:
    """The debounced calls after which another of their key may have got in, and has had its run."""
    jobs, last = history.of_kind(Kind.DEBOUNCED), dict.fromkeys(range(terms.UNIQUE_KEYS), -math.inf)
    for job in jobs:
        if job.succeeded or job.number in buried:
            in_by = min([job.answered_at, *(run.start for run in job.runs)])
            last[job.number % terms.UNIQUE_KEYS] = max(last[job.number % terms.UNIQUE_KEYS], in_by)
    return {job.number for job in jobs if job.offered_at < last[job.number % terms.UNIQUE_KEYS]}


def lost(history: History) -> Iterator[str]:
    """A job left in doubt is known to be in once it has started."""
    kept = {burial.number for burial in history.dead} | history.ticks.queued
    kept |= {number for number in history.endings if history.outcome(number) == "cancelled"}
    kept |= {number for number in history.expired if terms.expiry(number) == terms.EXPIRY}
    kept |= _replaced(history, kept)
    for job in history.jobs.values():
        if (job.answer == Event.CONFIRMED or job.runs) and not job.succeeded and job.number not in kept:
            yield str(job)


def refused_for_room(history: History) -> Iterator[str]:
    return (str(job) for job in history.of_kind(Kind.FORWARDED) if job.answer == Event.REFUSED)


def damaged(history: History) -> Iterator[str]:
    return (str(job) for job in history.jobs.values() if any(run.damaged for run in job.runs))


def results_missing(history: History) -> Iterator[str]:
    endings = [outcome.encode() for outcome in (*terms.OUTCOMES, "expired")]
    yield from (f"a status is still {status!r}" for status, _ in history.statuses if status not in endings)
    kept = {value for status, value in history.statuses if status == b"succeeded"}
    buried = {burial.number for burial in history.dead}
    for job in history.of_kind(*terms.WITH_RESULT):
        expected = json.dumps(terms.result(job.kind, job.number)).encode()
        if (
            job.succeeded
            and expected not in kept
            and job.number not in buried
            and history.outcome(job.number) != "cancelled"
        ):
            yield str(job)


def repeats(history: History) -> Iterator[tuple[Job, str | None]]:
    """Each run of an attempt but one, with its cause if it has one.

    The run that counted need not be the last: a worker that was cut off may start a job that has since been taken away.
    """
    for job in history.jobs.values():
        if len(job.runs) > 1:
            for attempt in {run.attempt for run in job.runs}:
                runs = [run for run in job.runs if run.attempt == attempt]
                found = [causes.cause(job, run, before=runs[-1].start) for run in runs[:-1]]
                if None in found and causes.in_lapse(runs[-1]):
                    found[found.index(None)] = causes.LAPSE
                yield from ((job, cause) for cause in found)


def repeated_without_cause(history: History) -> Iterator[str]:
    return (str(job) for job, cause in repeats(history) if cause is None)


def ran_out_of_turn(history: History) -> Iterator[str]:
    for job in history.jobs.values():
        if job.runs and job.answer in (Event.REFUSED, Event.DUPLICATE):
            yield f"{job} was refused"
        elif job.runs and job.runs[0].start < job.offered_at + terms.delay(job.kind, job.number) - CLOCKS_DIFFER_BY:
            yield f"{job} was not due"


def retry_misspent(history: History) -> Iterator[str]:
    """Only a failure spends one. A timeout can come before a job's first line, and so leave no entry."""
    for job in history.jobs.values():
        if (last := max((run.attempt for run in job.runs), default=1)) > 1:
            failed = {run.attempt for run in job.runs if run.outcome == Event.FAILED}
            if job.kind in terms.TIMED:
                # A thread that returns late has succeeded.
                returned = (run for run in job.runs if run.outcome == Event.SUCCEEDED)
                kept = {run.attempt for run in returned if not causes.cause(job, run, before=job.runs[-1].start)}
                failed = set(range(1, terms.TIMEOUT_RETRIES + 1)) - (kept - failed)
            if not failed >= set(range(1, last)):
                yield str(job)


def ticks_miscounted(history: History) -> Iterator[str]:
    """A cron job is not told its tick, so they are counted: never more than were due, and none lost but in a pause."""
    ticks, started = history.ticks, sorted(history.of_kind(Kind.CRON), key=lambda job: job.runs[0].start)
    for count, job in enumerate(started, 1):
        if job.runs[0].start < ticks.began + count - CLOCKS_DIFFER_BY:
            yield f"{job} made {count} before so many were due"
            break
    moments = [ticks.began, *(job.runs[0].start for job in started), ticks.began + ticks.claimed]
    pauses = sum(later - earlier for earlier, later in pairwise(moments) if later - earlier > CATCHES_UP_AFTER)
    if not ticks.claimed - pauses <= (count := len({job.number for job in started} | ticks.queued)) <= ticks.claimed:
        yield f"{count} jobs came of {ticks.claimed} ticks"
    if ticks.began + ticks.claimed + 1 + LATEST_TICK < ticks.stopped_at:
        yield f"no tick fired after {ticks.began + ticks.claimed:.3f}"


def schedules_miscounted(history: History) -> Iterator[str]:
    """Each has one job for every tick, from its first to its last. One that was buried unstarted leaves a gap."""
    step, excused = round(1000 * terms.INTERVAL), sum(each.number not in history.jobs for each in history.dead)
    for position, name in enumerate(terms.SCHEDULES):
        ticks = sorted(tick for tick, schedule in history.scheduled.values() if schedule == position)
        for earlier, later in pairwise(ticks):
            missed, rest = divmod(later - earlier - step, step)
            missed = 0 if later - earlier > 1000 * CATCHES_UP_AFTER else missed
            excused -= max(missed, 0)
            if rest or missed < 0 or (missed and excused < 0):
                yield f"the schedule {name} ticked at {earlier} ms and next at {later}"


def started_after_expiry(history: History) -> Iterator[str]:
    """Redis set the expiry before it answered, and before the first run."""
    for job in history.of_kind(Kind.EXPIRING):
        for run in job.runs:
            expired_at = min(job.answered_at, job.runs[0].start) + terms.expiry(job.number)
            if (
                run.start > expired_at
                and causes.free_time(run.worker.master, expired_at, run.start, worker_pid=run.worker.pid) > STARTING
            ):
                yield str(job)
