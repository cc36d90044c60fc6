"""The clean-up: emptying the working lists and freeing the permits of sessions that can make no more exchanges."""

import heapq
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from forkfetch.logs.logger import log_job
from forkfetch.protocol import interruptions, moves
from forkfetch.protocol.exchange import fetch_holder
from forkfetch.protocol.interruptions import Crash, Step
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.limits import Holders
from forkfetch.protocol.moves import Answer, Frees, Guard
from forkfetch.protocol.payloads import readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.sessions import Sealed, Session
from forkfetch.protocol.working_lists import Held, ListReader
from forkfetch.redis import Connection
from forkfetch.system._table import HeldJob, Mark, hash_of

_BYTES_PER_STEP = 1024 * 1024

# For a job on a list: when it was fetched, and what becomes of it. With no step it stays where it is.
Judge = Callable[[Place, bytes], tuple[float, Step | None]]


@dataclass
class Source:
    """A list to empty. `newest` is when its last job was fetched, on the scale of the `judge`."""

    place: Place
    newest: float
    judge: Judge
    kept: int = 0
    unread: float = math.inf  # How many jobs followed those kept, at the last read.
    is_read: bool = False
    judged: deque[tuple[float, Step | None]] = field(default_factory=deque)


def _carry_out(connection: Connection, steps: Sequence[Step], guard: Guard, frees: Sequence[Frees] = ()) -> int:
    answers = moves.apply(connection, [step.move for step in steps], guard, frees)
    for step, answer in zip(steps, answers, strict=True):
        if answer is Answer.MOVED and step.report is not None:
            step.report()
        elif answer is Answer.CANCELLED and (job := readable(step.move.text)):
            log_job(logging.INFO, job, "cancelled")
    return sum(step.runs_again for step, answer in zip(steps, answers, strict=True) if answer is Answer.MOVED)


def _free(connection: Connection, holders: dict[str, Holders], guard: Guard) -> None:
    for session, by_name in holders.items():
        names = list(by_name)
        for first in range(0, len(names), JOBS_PER_SCRIPT):
            moves.apply(connection, [], guard, [Frees(session, names[first : first + JOBS_PER_SCRIPT])])


def empty_lists(
    connection: Connection, reader: ListReader, sources: list[Source], holders: dict[str, Holders], guard: Guard
) -> int:
    """Move the jobs of all the lists newest first, so that the oldest ends up in front. Returns how many run again.

    `holders` are by their session's name. Their permits are freed last, when each job has its place in line again.
    A list is read only when it is needed, which bounds the memory used.
    """
    held_ids = {holder.jid: holder.limit_ids for by_name in holders.values() for holder in by_name.values()}
    steps, size, requeued = list[Step](), 0, 0
    by_age = [(-source.newest, position) for position, source in enumerate(sources)]
    heapq.heapify(by_age)
    while by_age:
        age, position = heapq.heappop(by_age)
        source = sources[position]
        is_next_piece = not source.judged and source.unread < math.inf
        if steps and (is_next_piece or len(steps) == JOBS_PER_SCRIPT or size > _BYTES_PER_STEP):
            requeued += _carry_out(connection, steps, guard)
            steps, size = [], 0
        if source.judged:
            if (step := source.judged.popleft()[1]) is None:
                source.kept += 1
            else:
                steps.append(interruptions.naming_its_limit(step, held_ids.get(step.move.how.jid or "", ())))
                size += len(step.move.text)
        else:
            length, texts = reader.piece(connection, source.place, guard, source.kept)
            if not 0 < length < source.unread:  # It is empty, or the guard has stopped the moves.
                continue
            source.unread, source.is_read = length, len(texts) == length
            source.judged.extend(source.judge(source.place, text) for text in texts)
            del texts
        if source.judged or not source.is_read:
            heapq.heappush(by_age, (-source.judged[0][0] if source.judged else age, position))
    requeued += _carry_out(connection, steps, guard)
    _free(connection, holders, guard)
    return requeued


@dataclass(frozen=True)
class Remains:
    """A session, and what its worker's table says of its jobs. `crash` is given if the worker's death counts.

    `culprit` is the serial of the job that is known to have done it. Failing that, `likeliest` is the one that the
    event loop was in.
    """

    session: Session
    jobs: Sequence[HeldJob] = ()
    crash: Crash | None = None
    culprit: int = 0
    likeliest: int = 0


def _sources(remains: Remains, sealed: Sealed, kept: Sequence[HeldJob] = ()) -> list[Source]:
    def key_of(job: HeldJob) -> tuple[str, int]:
        return remains.session.place(job.queue, job.list_number).key, job.text_hash

    jobs = [job for job in remains.jobs if not 0 < job.sent_in <= sealed.last_exchange]
    by_text, by_list, to_keep = defaultdict(list), defaultdict(list), Counter(map(key_of, kept))
    # Of jobs with the same bytes, those that are done are taken last. A repeat then never acknowledges too many.
    for job in sorted(jobs, key=lambda job: job.mark != Mark.DONE):
        by_text[key := key_of(job)].append(job)
        by_list[key[0]].append(job.fetched_at)
    at_rest = sum(job.mark in (Mark.DONE, Mark.UNSTARTED, Mark.RECLAIMED) for job in jobs)
    running = sum(job.mark == Mark.RUNNING for job in remains.jobs)
    suspects = max(running, sum(held.length for held in sealed.lists) - at_rest)
    if (crash := remains.crash) and crash.suspects:
        crash.suspects = suspects

    def step_for(place: Place, text: bytes, job: HeldJob | None) -> Step:
        mark, serial = (job.mark, job.serial) if job else (Mark.RUNNING, None)  # The table never saw its fetch.
        if job and mark == Mark.DONE:
            return interruptions.acknowledge(place, text, job.result)
        if mark in (Mark.UNSTARTED, Mark.RECLAIMED):
            return interruptions.give_back(place, text)
        if crash and mark == Mark.RUNNING and remains.culprit in (0, serial):
            seen = bool(remains.culprit) or suspects == 1
            return interruptions.blame(place, text, crash, seen=seen, is_likeliest=serial == remains.likeliest)
        if job and mark == Mark.RUNNING:
            return interruptions.interrupt(place, text, job.age, timed_out=job.timed_out)
        return interruptions.interrupt(place, text)

    def judge(place: Place, text: bytes) -> tuple[float, Step | None]:
        if to_keep[key := (place.key, hash_of(text))]:
            to_keep[key] -= 1
            return math.inf, None
        job = by_text[key].pop() if by_text[key] else None
        return job.fetched_at if job else math.inf, step_for(place, text, job)

    def newest_on(held: Held) -> float:
        times = by_list[held.place.key]
        return max(times) if len(times) >= held.length else math.inf

    return [Source(held.place, newest_on(held), judge) for held in sealed.lists]


def end_sessions(ended: Sequence[Remains], connection: Connection, reader: ListReader) -> int:
    """Safe to repeat after any error. Returns how many jobs it put back."""
    sealed = [(remains, remains.session.seal(connection)) for remains in ended]
    reader.check_count(sum(held.length for _, each in sealed for held in each.lists))
    sources = [source for remains, each in sealed for source in _sources(remains, each)]
    holders = {remains.session.name: each.holders for remains, each in sealed}
    requeued = empty_lists(connection, reader, sources, holders, Guard())
    for remains in ended:
        if remains.crash:
            remains.crash.log_groups()
        remains.session.close(connection)
    return requeued


def prepare_to_reopen(
    connection: Connection, reader: ListReader, remains: Remains, kept: Sequence[HeldJob], holders: Collection[str]
) -> None:
    """Afterwards the session has no job but those `kept`, and no permit but those of `holders`."""
    sealed = remains.session.seal(connection)
    others = {remains.session.name: {name: each for name, each in sealed.holders.items() if name not in holders}}
    empty_lists(connection, reader, _sources(remains, sealed, kept), others, sealed.guard)


def settle_slow_fetch(
    session: Session, fetch_number: int, jobs: Sequence[HeldJob], connection: Connection, reader: ListReader
) -> int:
    """While a slow job runs, settle the rest of its fetch, and free the permits that only they had.

    If the worker moved on as `jobs` were read, they may be of another fetch, and the guard then fails.
    Returns how many jobs the list held.
    """
    if not jobs:
        return 0
    place, by_hash = session.place(jobs[0].queue), {job.text_hash: job for job in jobs}
    texts, steps, kept = reader.of_fetch(connection, place), [], dict[str, bool]()
    for text in texts:
        job = by_hash.get(hash_of(text))
        if job and job.mark == Mark.DONE:
            steps.append(interruptions.acknowledge(place, text, job.result))
        elif job and job.mark == Mark.RECLAIMED:
            steps.append(interruptions.give_back(place, text))
        elif (payload := readable(text)) and payload.header:
            kept |= dict.fromkeys(payload.header.limit_ids(of_rates=False), True)
    frees = [Frees(session.name, [fetch_holder(fetch_number)], kept)] if steps else []
    for first in range(0, len(steps), JOBS_PER_SCRIPT):
        some, is_last = steps[first : first + JOBS_PER_SCRIPT], first + JOBS_PER_SCRIPT >= len(steps)
        _carry_out(connection, some, session.still_at(fetch_number), frees if is_last else ())
    return len(texts)
