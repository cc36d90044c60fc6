"""Retrying and deleting jobs, in short atomic steps. A job that has moved since it was read is left alone."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from forkfetch.admin.job_info import JobInfo, State
from forkfetch.admin.queries import repairs
from forkfetch.errors import ForkfetchError
from forkfetch.protocol import interruptions, moves, search
from forkfetch.protocol.keys import HOOK_JOB, JOBS_PER_SCRIPT
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import CRASH_FIELDS, Payload, readable
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection
from forkfetch.redis.errors import Demoted, Redirected, StoreError
from forkfetch.redis.pool import Pool, Unreachable

Progress = Callable[[int], object]
Step = tuple[str | None, int]  # Why some jobs were skipped, or None if they were not, and how many.

RETRIABLE: tuple[State, ...] = ("dead", "retrying", "scheduled")
DELETABLE: tuple[State, ...] = (*RETRIABLE, "waiting", "queued")
GONE = "no longer there"

_UNHEARD = f"on_finish has yet to hear of that ending; to delete such hook jobs, ask for the name {HOOK_JOB}"
_MISSES_BEFORE_REREADING = 20
_REASONS = {
    Answer.MOVED: None,
    Answer.GONE: GONE,
    Answer.LOCKED: "another job holds its unique lock",
    Answer.SET_ASIDE: "Redis could not move it, and buried it",
}


class Changes(msgspec.Struct, frozen=True):
    """`skipped` counts the jobs that were left as they are, by reason."""

    done: int
    skipped: dict[str, int]


class Interrupted(ForkfetchError):
    """Redis failed after these `changes`. A step whose reply never came may have changed up to `in_doubt` more."""

    def __init__(self, changes: Changes, in_doubt: int, cause: StoreError) -> None:
        caveat = f", and perhaps up to {in_doubt} more" if in_doubt else ""
        super().__init__(f"Redis failed when {changes.done:,} had been changed{caveat}: {cause}")
        self.changes, self.in_doubt, self.cause = changes, in_doubt, cause


def _by_place(jobs: Iterable[JobInfo]) -> dict[Place, list[JobInfo]]:
    grouped = defaultdict(list)
    for job in jobs:
        grouped[job._found.place].append(job)
    return grouped


def _in_steps(jobs: Sequence[JobInfo]) -> Iterator[Sequence[JobInfo]]:
    return (jobs[at : at + JOBS_PER_SCRIPT] for at in range(0, len(jobs), JOBS_PER_SCRIPT))


def _steps(answers: Iterable[Answer]) -> Iterable[Step]:
    return Counter(_REASONS[answer] for answer in answers).items()


def tallied(reasons: Iterable[str | None] | Counter[str | None]) -> Changes:
    """From why each was skipped, which is None for one that was not."""
    counts = Counter(reasons)
    return Changes(counts[None], {reason: count for reason, count in counts.items() if reason and count})


def summed(steps: Iterable[Step], progress: Progress | None) -> Changes:
    counts: Counter[str | None] = Counter()
    try:
        for reason, count in steps:
            counts[reason] += count
            if progress is not None:
                progress(count)
    except StoreError as error:
        was_not_sent = isinstance(error, Unreachable | Demoted | Redirected)
        if was_not_sent and not counts.total():
            raise
        raise Interrupted(tallied(counts), 0 if was_not_sent else JOBS_PER_SCRIPT, error) from None
    return tallied(counts)


def _retry(place: Place, job: Payload) -> Move:
    afresh = (*CRASH_FIELDS, "killed_for_timeout", "start_by") if place.kind == "dead" else ()
    text = job.edited(enqueued_at=time.time(), queue=job.queue, to_front=None, **dict.fromkeys(afresh))
    return moves.move(place, job, "back", text=text)


def retry(pool: Pool, jobs: Iterable[JobInfo]) -> Iterator[Step]:
    for place, group in _by_place(jobs).items():
        if group[0].state not in RETRIABLE:
            yield f"already {group[0].state}", len(group)
            continue
        for some in _in_steps(sorted(group, key=lambda job: job.at or 0)):
            retries = [_retry(place, payload) for job in some if (payload := job._payload)]
            yield "not readable as a job", len(some) - len(retries)
            yield from _steps(pool.use(moves.apply, retries))


def _deletion(job: JobInfo) -> Move:
    return moves.move_entry(job._found.place, job.raw, "nowhere", reason="it was deleted")


def _purge(pool: Pool, queue: Place, jobs: list[JobInfo]) -> Iterator[Step]:
    jobs.sort(key=lambda job: -job._rank)  # From the back, as purge wants them, if they come from a page.
    at, misses, step = 0, 0, JOBS_PER_SCRIPT
    while at < len(jobs):
        answers = pool.use(repairs.purge, [_deletion(job) for job in jobs[at : at + step]])
        yield from _steps(answers)
        at, step = at + len(answers), min(2 * len(answers), JOBS_PER_SCRIPT)
        misses = misses + 1 if answers == [Answer.GONE] else 0
        if misses == _MISSES_BEFORE_REREADING:  # Workers took the rest, and each miss costs a walk of the whole queue.
            present = pool.read(lambda connection: {found.text for found in search.scan_each(connection, [queue])})
            left = [job for job in jobs[at:] if job.raw in present]
            yield GONE, len(jobs) - at - len(left)
            jobs, at, misses = left, 0, 0


def delete(pool: Pool, jobs: Iterable[JobInfo], with_hook_jobs: bool) -> Iterator[Step]:
    for place, found in _by_place(jobs).items():
        spares = not with_hook_jobs and place.kind not in ("dead", "working")
        group = [job for job in found if job.name != HOOK_JOB] if spares else found
        if len(group) < len(found):
            yield _UNHEARD, len(found) - len(group)
        if place.kind == "working":
            yield "already running", len(group)
        elif place.kind == "queue":
            yield from _purge(pool, place, group)
        else:
            for some in _in_steps(group):
                yield from _steps(pool.use(moves.apply, [_deletion(job) for job in some]))
    with suppress(StoreError):  # No list shows a payload with a tombstone, which would keep a queue from emptying.
        pool.use(search.drop_ended)


def _requeue(place: Place, text: bytes) -> Move:
    if readable(text) is None:
        return moves.move_entry(place, text, "dead")
    return interruptions.interrupt(place, text).move


def requeue_orphans(connection: Connection) -> int:
    moved = 0
    for place in repairs.unnamed_lists(connection):
        newest_first = [found.text for found in search.scan_each(connection, [place], with_ended=True)]
        moved += moves.apply(connection, [_requeue(place, text) for text in newest_first]).count(Answer.MOVED)
    return moved
