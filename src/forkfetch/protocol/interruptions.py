"""What becomes of a job whose worker can no longer settle it. Each function gives a step of a clean-up."""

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
from forkfetch.protocol.moves import CutRun, Move
from forkfetch.protocol.payloads import CrashGroup, Payload, readable
from forkfetch.protocol.places import Place
from forkfetch.system._metrics import BUCKET_BOUNDS


class Step(NamedTuple):
    """`report` is called only if the job has moved."""

    move: Move
    runs_again: bool = False
    report: Callable[[], None] | None = None


@dataclass
class Crash:
    """Any of so many `suspects` may have caused it. They ran side by side if there are more than one."""

    cause: str
    max_crashes: int
    suspects: int = 1
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    _groups: Counter[CrashGroup] = field(default_factory=Counter)

    def group_for(self, job: Payload) -> CrashGroup | None:
        """Many suspects would take long to run one at a time, so they run in ever smaller groups until they are few."""
        size = min(self.suspects, job.crash_group.size if job.crash_group else self.suspects) // policy.NARROWING
        if size <= 1:
            return None
        self._groups[group := CrashGroup(self.id, size)] += 1
        return group

    def log_groups(self) -> None:
        for group, count in self._groups.items():
            message = "%d suspects of crash %s will run again, %d at a time, and show as waiting on a limit."
            log.warning(message, count, group.id, group.size)


def _cut_run(job: Payload, outcome: int | None, seconds: float | None = None) -> CutRun:
    cell = {}
    if seconds is not None:
        bucket = bisect.bisect_left(BUCKET_BOUNDS[:-1], seconds)
        cell = {history.MICROSECONDS: int(1e6 * seconds), history.FIRST_DURATION + bucket: 1}
    return CutRun(history.stored_name(job.name), outcome, cell)


def acknowledge(place: Place, text: bytes, result: bytes) -> Step:
    return Step(moves.success(place, text, result, readable(text)))


def give_back(place: Place, text: bytes) -> Step:
    return Step(moves.move_entry(place, text, "front"), runs_again=True)


def interrupt(place: Place, text: bytes, ran_for: float | None = None, *, timed_out: bool = False) -> Step:
    """Give back a job that may have started. The next worker records a timeout, as that takes the app's hooks."""
    job = readable(text)
    if job is None:
        return give_back(place, text)
    changes = {"killed_for_timeout": True} if timed_out else {}
    if job.lock is not None:
        changes["resumed"] = True
    move = moves.move(place, job, "front", text=job.edited(**changes) if changes else b"")
    if ran_for is not None:
        move.how.cut_run = _cut_run(job, None if timed_out else history.REQUEUED, ran_for)
    return Step(move, runs_again=True)


def naming_its_limit(step: Step, held_ids: Sequence[str]) -> Step:
    """Lua keeps a job's place only under a limit that its text names, and a header lacks those with a key function."""
    declared = [each for each in held_ids if each.startswith("concurrency ")]
    job = readable(step.move.new_text or step.move.text) if declared and step.move.how.to == "front" else None
    if job is None or (job.header and declared[0] in job.header.limit_ids(of_rates=False)):
        return step
    return step._replace(move=step.move._replace(new_text=job.edited(waiting_on=declared[0])))


def blame(place: Place, text: bytes, crash: Crash, *, seen: bool, is_likeliest: bool = False) -> Step:
    """Count a crash against a job. Only a job that was `seen` to cause it can be buried."""
    job, most = readable(text), crash.max_crashes
    if job is None:
        return Step(moves.burial_unread(place, text, "it is not a job"))
    count, to = policy.crash_verdict(job.crashes, most, seen=seen)
    runs_alone = seen or is_likeliest or (policy.is_suspect(job.crashes, most) and not job.crash_group)
    group = crash.group_for(job) if policy.is_suspect(count, most) and not runs_alone else None
    changes = {"crashes": count, "crashed_at": time.time(), "crash_group": group, "queue": place.queue}
    if to == "dead":
        failure = Failure("WorkerCrashed", f"{crash.cause} (crash {count} of {most})")
        move = moves.move(place, job, to, text=failure.written_into(job, **changes), reason=str(failure))
        report = partial(log_job, logging.ERROR, job, "moved to the dead set: %s", failure)
    else:
        delay = policy.crash_pause() if to == "schedule" else 0
        move = moves.move(place, job, to, text=job.edited(**changes), delay=delay)
        level = logging.WARNING if seen else logging.DEBUG
        report = partial(log_job, level, job, "will run again: %s (crash %d of %d)", crash.cause, count, most)
    move.how.cut_run = _cut_run(job, history.CRASHED)
    return Step(move, runs_again=to != "dead", report=report)
