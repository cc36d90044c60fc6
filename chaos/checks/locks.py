"""The locks that are taken at enqueue. The "while executing" part of a lock is a limit of one, and checked as that."""

import math
from collections.abc import Iterator

from chaos import terms
from chaos.checks.delivery import CLOCKS_DIFFER_BY
from chaos.history import History, Job
from chaos.journal import Event
from chaos.terms import Kind


def _by_key(history: History, *kinds: Kind) -> Iterator[list[Job]]:
    for jobs in map(history.of_kind, kinds):
        for key in range(terms.UNIQUE_KEYS):
            yield [job for job in jobs if job.number % terms.UNIQUE_KEYS == key]


def _surely_held(job: Job) -> tuple[float, float]:
    since = min(job.answered_at, job.runs[0].start)
    if job.kind in terms.UNTIL_EXECUTED:  # Through any interruption, to the end of a whole run.
        return since, min((run.end for run in job.runs if run.outcome), default=job.runs[0].start)
    # Until it is due. After that a worker may admit it, which frees the lock, and die before the job's first entry.
    lasts = terms.LOCK_TTL if job.kind == Kind.UNTIL_EXPIRED else terms.delay(job.kind, job.number)
    return since, job.offered_at + lasts - CLOCKS_DIFFER_BY


def exceeded(history: History) -> Iterator[str]:
    """No job takes a lock while another surely holds it, and no fault excuses that."""
    for jobs in _by_key(history, *terms.UNTIL_EXECUTED, Kind.UNTIL_EXPIRED, *terms.FREED_AT_START):
        let_in = sorted((job for job in jobs if job.runs), key=lambda job: job.offered_at)
        holders: list[tuple[Job, float, float]] = []
        for job in let_in:
            since, until = _surely_held(job)
            holders = [holder for holder in holders if holder[2] > job.offered_at]
            for other, other_since, other_until in holders:
                # Each took the lock between its offer and its `since`, so they may have done so in either order.
                if since < other_until and (other_since < job.offered_at or other_since < until):
                    yield f"{job} got in beside {other}"
            holders.append((job, since, until))


def _surely_free_at(job: Job) -> float:
    if job.kind == Kind.UNTIL_EXPIRED:
        return min([job.answered_at, *(run.start for run in job.runs)]) + terms.LOCK_TTL + CLOCKS_DIFFER_BY
    return job.runs[-1].start if job.succeeded else math.inf  # It takes its lock back when it is interrupted.


def kept_too_long(history: History) -> Iterator[str]:
    """No job is dropped as a duplicate unless another may have held the lock."""
    buried_at = {burial.number: burial.at + CLOCKS_DIFFER_BY for burial in history.dead}
    for jobs in _by_key(history, Kind.UNTIL_EXPIRED, *terms.FREED_AT_START):
        spans = [
            (job.offered_at, max(_surely_free_at(job), buried_at.get(job.number, 0)))
            for job in jobs
            if job.runs or job.answer == Event.CONFIRMED
        ]
        for job in jobs:
            if job.answer == Event.DUPLICATE and not any(
                since < job.answered_at and job.offered_at < until for since, until in spans
            ):
                yield f"{job} was a duplicate of nothing at {job.offered_at:.3f}"
