"""Holds a run's history against the promises. Each check yields one line for each breach."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from chaos import causes, terms
from chaos.history import History, Job, Run
from chaos.journal import Event
from chaos.terms import Kind

Breaches = Iterator[str]

_CLOCKS_DIFFER_BY = 0.005  # Redis keeps wall time, and the journal monotonic time.


def _describe(job: Job) -> str:
    runs = "; ".join(
        f"attempt {run.attempt} on master {run.worker.master.number} pid {run.worker.pid} at {run.start:.3f}"
        + ("" if run.outcome else ", cut short")
        for run in job.runs[:6]
    )
    return f"{Kind(job.kind).name.lower()} job {job.number} ({runs or 'never started'})"


def _of_kind(history: History, kind: Kind) -> list[Job]:
    return [job for job in history.jobs.values() if job.kind == kind]


def _succeeded(job: Job) -> bool:
    return any(run.outcome == Event.SUCCEEDED for run in job.runs)


def lost(history: History) -> Breaches:
    """A job left in doubt is known to be in once it has started."""
    buried = {entry["args"][0] for entry in history.dead}
    for job in history.jobs.values():
        if (job.answer == Event.CONFIRMED or job.runs) and not _succeeded(job) and job.number not in buried:
            yield _describe(job)


def _rightly_buried(job: Job, entry: dict[str, Any]) -> bool:
    if entry["error_class"] == "WorkerCrashed":
        at_a_crash = any(causes.cause(job, run, before=math.inf) for run in job.runs)
        return at_a_crash and entry["crashes"] >= terms.MAX_CRASHES
    failures = {run.attempt for run in job.runs if run.outcome == Event.FAILED}
    return entry["error_class"].endswith("PlannedFailure") and failures == set(range(1, terms.RETRIES + 2))


def wrongly_buried(history: History) -> Breaches:
    seen = set()
    for entry in history.dead:
        job = history.jobs[entry["args"][0]]
        if job.number in seen or not _rightly_buried(job, entry):
            yield f"{_describe(job)}: {entry['error_class']}: {entry['error_message']}"
        seen.add(job.number)


def results_missing(history: History) -> Breaches:
    """A tracked job returns its own number."""
    yield from (
        f"a status is still {status!r}" for status, _ in history.statuses if status not in (b"succeeded", b"dead")
    )
    kept = {int(value) for status, value in history.statuses if status == b"succeeded"}
    buried = {entry["args"][0] for entry in history.dead}
    for job in _of_kind(history, Kind.TRACKED):
        if _succeeded(job) and job.number not in kept and job.number not in buried:
            yield _describe(job)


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


def repeated_without_cause(history: History) -> Breaches:
    return (_describe(job) for job, cause in repeats(history) if cause is None)


def poison_outlived(history: History) -> Breaches:
    for job in _of_kind(history, Kind.POISON):
        uncounted = sum(bool(causes.lost_with_master(run, before=then.start)) for run, then in pairwise(job.runs))
        if len(job.runs) - uncounted > terms.MAX_CRASHES:
            yield _describe(job)


def ran_out_of_turn(history: History) -> Breaches:
    for job in history.jobs.values():
        if job.runs and job.answer == Event.REFUSED:
            yield f"{_describe(job)} was refused"
        elif job.runs and job.kind == Kind.DELAYED:
            if job.runs[0].start < job.offered_at + terms.DELAY - _CLOCKS_DIFFER_BY:
                yield f"{_describe(job)} was not due"
        elif len(attempts := {run.attempt for run in job.runs}) != max(attempts, default=0):
            yield f"{_describe(job)} skipped an attempt"


def lock_exceeded(history: History) -> Breaches:
    """A job holds its lock at least from its confirmation to the end of its first run, and no fault excuses another."""
    spans = defaultdict(list)
    for job in _of_kind(history, Kind.UNIQUE):
        if job.runs:
            since = min(job.answered_at, job.runs[0].start)
            until = min((run.end for run in job.runs if run.outcome), default=job.runs[0].start)
            spans[job.number % terms.UNIQUE_KEYS].append((since, until, job.number))
    for same_key in spans.values():
        for (_, until, first), (since, _, second) in pairwise(sorted(same_key)):
            if since < until:
                yield f"{_describe(history.jobs[second])} got in beside {_describe(history.jobs[first])}"


def _earliest_start(run: Run) -> float:
    """Its permit was granted between its worker's last entry and its own."""
    return run.worker.runs[run.index - 1].end if run.index else -math.inf


def limit_exceeded(history: History) -> Breaches:
    """A master that is taken for dead loses its permits, so what it still runs is not counted."""
    limited = [(run, job) for job in _of_kind(history, Kind.LIMITED) for run in job.runs if not causes.in_lapse(run)]
    running: list[Run] = []
    for run, job in sorted(limited, key=lambda pair: pair[0].start):
        running = [run, *(other for other in running if other.end > run.start)]
        if len(running) > terms.CONCURRENCY:
            yield f"{_describe(job)} made {len(running)} at once"

    rated = [(run, job) for job in _of_kind(history, Kind.RATED) for run in job.runs]
    recent: list[float] = []
    for run, job in sorted(rated, key=lambda pair: pair[0].start):
        opened = run.start - terms.RATE_PERIOD + _CLOCKS_DIFFER_BY
        recent = [moment for moment in (*recent, _earliest_start(run)) if moment > opened]
        if len(recent) > terms.RATE:
            yield f"{_describe(job)} made {len(recent)} in {terms.RATE_PERIOD} s"


CHECKS: dict[str, Callable[[History], Breaches]] = {
    "lost": lost,
    "stranded or left over": lambda history: iter(history.leftovers),
    "buried without a true reason": wrongly_buried,
    "result or status not stored": results_missing,
    "repeated without a cause": repeated_without_cause,
    "poison not buried in three tries": poison_outlived,
    "ran out of turn": ran_out_of_turn,
    "unique lock exceeded": lock_exceeded,
    "limit exceeded": limit_exceeded,
    "processes that failed by themselves": lambda history: iter(history.mishaps),
}


def check(history: History) -> dict[str, list[str]]:
    return {name: list(find(history)) for name, find in CHECKS.items()}


def repeats_by_cause(history: History) -> dict[str, int]:
    counts = Counter(cause for _, cause in repeats(history))
    return {cause: counts[cause] for cause in causes.ALL}
