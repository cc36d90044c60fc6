"""Emptying the working lists of a session that is over, or whose worker is busy with a slow job."""

import bisect
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from forkfetch.logs.logger import log, log_job
from forkfetch.protocol import history, moves, policy
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.moves import Answer, CutRun, Guard, Move
from forkfetch.protocol.payloads import CrashGroup, Payload, readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import Held, ListReader
from forkfetch.redis import Connection
from forkfetch.system._progress import BUCKET_BOUNDS, Mark, ProgressTable, hash_of


@dataclass(frozen=True)
class Snapshot:
    """A copy of a progress table."""

    fetch_number: int = -1
    entries: Sequence[tuple[int, Mark, bytes]] = ()
    job_age: float = 0

    @classmethod
    def of(cls, table: ProgressTable) -> "Snapshot":
        return cls(table.fetch_number, table.entries(), table.job_age)

    def match(self, jobs: Sequence[bytes]) -> list[tuple[bytes, Mark | None, bytes]]:
        """Each job, with its mark (None if the table never saw it) and its result."""
        marks = {text_hash: mark for text_hash, mark, _ in self.entries}
        results = {text_hash: result for text_hash, _, result in self.entries}
        return [(job, marks.get(hash_of(job)), results.get(hash_of(job), b"")) for job in jobs]


@dataclass(frozen=True)
class Scene:
    """A crash that any of `size` running jobs may have caused."""

    size: int
    id: str = field(default_factory=lambda: secrets.token_hex(6))

    def group_for(self, job: Payload) -> CrashGroup | None:
        """None once they are few enough to run alone, one after another."""
        group = job.crash_group
        size = min(self.size, group.size if group else self.size) // policy.NARROWING
        return CrashGroup(self.id, size) if size > 1 else None


def _cut_run(job: Payload, outcome: int | None, seconds: float | None = None) -> CutRun:
    cell = {}
    if seconds is not None:
        bucket = bisect.bisect_left(BUCKET_BOUNDS[:-1], seconds)
        cell = {history.MICROSECONDS: int(1e6 * seconds), history.FIRST_DURATION + bucket: 1}
    return CutRun(history.stored_name(job.name), outcome, cell)


class _Step(NamedTuple):
    """`report` is called only if the job has moved."""

    move: Move
    runs_again: bool = False
    report: Callable[[], None] | None = None


@dataclass
class MovePlan:
    """The moves that empty one working list. Add its jobs newest first, so that the oldest ends up in front."""

    place: Place
    steps: list[_Step] = field(default_factory=list)
    groups: Counter[CrashGroup] = field(default_factory=Counter)

    def acknowledge(self, text: bytes, result: bytes) -> None:
        job = readable(text)
        self.steps.append(_Step(moves.success(self.place, job, result) if job else moves.removal(self.place, text)))

    def give_back(self, text: bytes) -> None:
        self.steps.append(_Step(moves.move_entry(self.place, text, "front"), runs_again=True))

    def interrupt(self, text: bytes, ran_for: float | None = None, *, timed_out: bool = False) -> None:
        """Give back a job that may have started. The next worker records a timeout, as that takes the app's hooks."""
        job = readable(text)
        if job is None:
            return self.give_back(text)
        changes = {"killed_for_timeout": True} if timed_out else {}
        if job.lock is not None:
            changes["resumed"] = True
        move = moves.move(self.place, job, "front", text=job.edited(**changes) if changes else b"")
        if ran_for is not None:
            move.how.cut_run = _cut_run(job, None if timed_out else history.REQUEUED, ran_for)
        return self.steps.append(_Step(move, runs_again=True))

    def blame(self, text: bytes, cause: str, max_crashes: int, *, seen: bool, among: Scene | None = None) -> None:
        """Count a crash against a job. Only one that was `seen` at the scene can be buried.

        Many suspects would take long to run one at a time, so those from `among` many run in ever smaller groups.
        """
        job = readable(text)
        if job is None:
            return self.steps.append(_Step(moves.burial_unread(self.place, text, "it is not a job")))
        count, to = policy.crash_verdict(job.crashes, max_crashes, seen=seen)
        runs_alone = seen or (policy.is_suspect(job.crashes, max_crashes) and not job.crash_group)
        group = among.group_for(job) if among and policy.is_suspect(count, max_crashes) and not runs_alone else None
        if group is not None:
            self.groups[group] += 1
        changes = {"crashes": count, "crashed_at": time.time(), "crash_group": group, "queue": self.place.queue}
        if to == "dead":
            failure = Failure("WorkerCrashed", f"{cause} (crash {count} of {max_crashes})")
            move = moves.move(self.place, job, to, text=failure.written_into(job, **changes), reason=str(failure))
            report = partial(log_job, logging.ERROR, job, "moved to the dead set: %s", failure)
        else:
            delay = policy.crash_pause() if to == "schedule" else 0
            move = moves.move(self.place, job, to, text=job.edited(**changes), delay=delay)
            level = logging.WARNING if seen else logging.DEBUG
            report = partial(log_job, level, job, "will run again: %s (crash %d of %d)", cause, count, max_crashes)
        move.how.cut_run = _cut_run(job, history.CRASHED)
        return self.steps.append(_Step(move, runs_again=to != "dead", report=report))

    def carry_out(self, connection: Connection, guard: Guard | None = None, *, list_in_use: bool = False) -> int:
        """Returns how many jobs it put back to run again."""
        answers = moves.apply(connection, [step.move for step in self.steps], guard, list_in_use=list_in_use)
        done = [step for step, answer in zip(self.steps, answers, strict=True) if answer is Answer.MOVED]
        for step in done:
            if step.report is not None:
                step.report()
        for step, answer in zip(self.steps, answers, strict=True):
            if answer is Answer.CANCELLED and (job := readable(step.move.text)):
                log_job(logging.INFO, job, "cancelled")
        for group, count in self.groups.items():
            message = "%d suspects of crash %s will run again, %d at a time, and show as waiting on a limit."
            log.warning(message, count, group.id, group.size)
        return sum(step.runs_again for step in done)


@dataclass(frozen=True)
class SessionCleanup:
    """A session that is over. `crash` says how its worker died, if that is held against its job."""

    session: Session
    snapshot: Snapshot = field(default_factory=Snapshot)
    crash: str | None = None
    max_crashes: int = 1
    timed_out: bool = False

    def carry_out(self, connection: Connection, reader: ListReader) -> int:
        """Safe to repeat after any error. Returns how many jobs it put back."""
        fetch_number, lists = self.session.seal(connection)
        # If Redis is at another fetch, the reply never reached the table, whose jobs were all dealt with.
        snapshot = self.snapshot if fetch_number == self.snapshot.fetch_number else Snapshot()
        requeued = sum(
            self._plan(held, jobs, snapshot).carry_out(connection)
            for held in lists
            for jobs in reader.pieces(connection, held.place, Guard())
        )
        self.session.close(connection)
        return requeued

    def _plan(self, held: Held, jobs: list[bytes], snapshot: Snapshot) -> MovePlan:
        plan = MovePlan(held.place)
        for text, mark, result in snapshot.match(jobs):
            if mark == Mark.DONE:
                plan.acknowledge(text, result)
            elif self.crash and mark in (Mark.RUNNING, None):
                seen = mark is not None or held.length == 1
                plan.blame(text, self.crash, self.max_crashes, seen=seen)
            elif mark == Mark.RUNNING:
                plan.interrupt(text, snapshot.job_age, timed_out=self.timed_out)
            elif mark in (Mark.UNSTARTED, Mark.RECLAIMED):
                plan.give_back(text)
            else:
                plan.interrupt(text)
        return plan


@dataclass(frozen=True)
class SlowFetchRelease:
    """While a slow job runs, this acknowledges the jobs done before it and gives back those waiting behind it.

    If the worker moved on as the snapshot was taken, that may not agree with `fetch_number`, and the guard then fails.
    """

    session: Session
    fetch_number: int
    position: int
    snapshot: Snapshot

    def carry_out(self, connection: Connection, reader: ListReader) -> int:
        """Returns how many jobs the list held."""
        plan = MovePlan(self.session.place(self.position))
        jobs = reader.of_fetch(connection, plan.place)
        for text, mark, result in self.snapshot.match(jobs):
            if mark == Mark.DONE:
                plan.acknowledge(text, result)
            elif mark == Mark.RECLAIMED:
                plan.give_back(text)
        plan.carry_out(connection, self.session.still_at(self.fetch_number), list_in_use=True)
        return len(jobs)
