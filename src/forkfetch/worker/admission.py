"""What a fetched job needs before it may start: its turn as the suspect, its lock, its permits and its status."""

import copy
import logging
import math
import time

from forkfetch._fast import Run
from forkfetch.api.definition import Definition
from forkfetch.api.registry import JobRegistry
from forkfetch.api.rules import limit_for, limit_pattern, lock_for
from forkfetch.errors import DuplicateJob, JobTimeout
from forkfetch.logs.logger import log_job
from forkfetch.protocol import limits, moves, policy
from forkfetch.protocol.enqueue import REJECTED
from forkfetch.protocol.limits import JobNeeds, Limit, Start, Verdict, Version, Wait
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Payload
from forkfetch.system.process_context import ProcessContext
from forkfetch.worker.serial.fetcher import Holder

# A waiter that this worker woke may be another's to run. This lets an idle one get to the room first.
_HEAD_START = 0.002


def known_needs(registry: JobRegistry) -> list[JobNeeds]:
    """Of the jobs that Redis can admit as it fetches them: those whose limits need none of the app's code."""
    known = []
    for job in registry.jobs.values():
        locks_at_start = job.unique and (
            job.unique.type not in ("until_executed", "until_expired") or job.unique.on_conflict == "reschedule"
        )
        if (job.result_ttl or job.limits) and not locks_at_start and not any(callable(r.key) for r in job.limits):
            patterns = [limit_pattern(rule, position, job.arguments) for position, rule in enumerate(job.limits)]
            known.append(JobNeeds(job.name, patterns, job.result_ttl))
    return known


def _first_wait(job: Payload) -> float:
    """In a lane it is placed by when it was enqueued, so one that was interrupted is ahead of those that followed."""
    enqueued_at = "queue_lane" in job.fields and job.timestamp("enqueued_at")
    return min(enqueued_at or math.inf, time.time())


def _has_run(job: Payload) -> bool:
    return bool(job.attempt > 1 or job.crashes or job.get("resumed", bool))


def _excludes_duplicates(definition: Definition) -> bool:
    return definition.unique is not None and "while_executing" in definition.unique.type


def _limits_of(run: Run, definition: Definition) -> list[Limit]:
    """Key functions run in here. A lock that lasts while the job runs is a limit of one, and comes first."""
    call, arguments = (run.args or (), run.kwargs or {}), definition.arguments
    found = [limit_for(rule, position, arguments, call) for position, rule in enumerate(definition.limits)]
    if definition.unique is not None and _excludes_duplicates(definition):
        found.insert(0, Limit(f"unique {lock_for(definition.unique, arguments, call).digest}", 1))
    return found


class Admission:
    """Each step returns whether the run may go on. If not, its job has been moved, or was gone."""

    _holder: Holder

    def __init__(self, context: ProcessContext, registry: JobRegistry) -> None:
        self._identity = context.identity
        self._max_crashes = context.settings.max_crashes
        self._suspect_limit = limits.suspect_limit(context.identity)
        self._version = Version(registry.limits_version(), context.settings.heartbeat_ttl)

    def for_holder(self, holder: Holder) -> "Admission":
        other = copy.copy(self)
        other._holder = holder
        return other

    def before_decoding(self, run: Run) -> bool:
        """Decoding runs the app's code too, so a suspect must be known as one by then."""
        job = run.job
        if not policy.is_suspect(job.crashes, self._max_crashes):
            return True
        start = Start([self._suspect_limit], job.jid, job.name, woken_by=job.get("waiting_on", str), nonce=job.nonce)
        verdict = self._holder.admit(start, run.text)
        if isinstance(verdict, Limit):
            self._put_off(run, policy.crash_pause())
        return verdict == "go"

    def before_calling(self, run: Run) -> bool:
        """Raises what a key function does, and the failures that a job can have without running."""
        definition = run.definition
        assert definition is not None
        if run.job.get("killed_for_timeout", bool):
            raise JobTimeout(
                "the job ran past its timeout, and its worker was ended because the job, or a thread, ran on"
            )
        start = self._start(run, definition)
        if self._has_all(run, start):
            self._holder.unused_rates = None
            return True
        verdict = self._ask(start, run.text)
        if verdict == "locked":
            self._put_off(run, policy.RESCHEDULE_SECONDS)
        elif isinstance(verdict, Limit):
            is_duplicate = _excludes_duplicates(definition) and verdict is start.limits[0]
            self._turn_away(run, definition, verdict, is_duplicate=is_duplicate)
        return verdict == "go"

    def _start(self, run: Run, definition: Definition) -> Start:
        job = run.job
        start = Start([], job.jid, job.name, run.record_ttl, job.get("waiting_on", str), job.nonce)
        if definition.limits or _excludes_duplicates(definition):
            start.limits = run.call(_limits_of, run, definition)
            start.lane = job.get("queue_lane", str) if "queue_lane" in job.fields else None
            if start.woken_by and not (job.lock and job.lock.max_wait):  # That one waits from when it was overdue.
                start.since = job.timestamp("waiting_since")
        if policy.is_suspect(job.crashes, self._max_crashes):
            start.limits.append(self._limit_of_suspect(job))
        if (lock := job.lock) and lock.type != "while_executing":
            start.unlock = lock.digest if lock.ends_at_start else None
            if lock.on_conflict == "reschedule":
                start.claim, start.locked_since = lock, job.timestamp("created_at") if _has_run(job) else None
        return start

    def _limit_of_suspect(self, job: Payload) -> Limit:
        return self._suspect_limit

    def _has_all(self, run: Run, start: Start) -> bool:
        """Whether it needs nothing of Redis, or just what its fetch gave it."""
        reply, admitted = self._holder.last_reply, run.position in self._holder.admitted
        if start.claim or start.unlock:
            return False
        if start.limits:  # Any exchange since the fetch has freed what that granted.
            return admitted and tuple(start.limits) == reply.granted
        return not reply.has_permits and (admitted or (start.record_ttl is None and not start.woken_by))

    def _ask(self, start: Start, text: bytes) -> Verdict | Limit:
        while True:
            if self._holder.last_reply.woke_waiter and not start.woken_by:
                time.sleep(_HEAD_START)
            if (verdict := self._holder.admit(start, text)) != "again":
                return verdict

    def _put_off(self, run: Run, delay: float) -> None:
        text = run.job.edited(queue=run.queue)
        self._holder.move(moves.move(self._holder.place, run.job, "schedule", text=text, delay=delay))

    def _turn_away(self, run: Run, definition: Definition, limit: Limit, *, is_duplicate: bool) -> None:
        job, place, unique = run.job, self._holder.place, definition.unique
        # Only a newcomer is a duplicate. One that was let in before waits its turn.
        is_duplicate = is_duplicate and not (_has_run(job) or "waiting_on" in job.fields)
        on_conflict = unique.on_conflict if unique and unique.type == "while_executing" and is_duplicate else None
        if on_conflict == "raise":
            raise DuplicateJob(REJECTED.message)
        if on_conflict == "reject":
            text = REJECTED.written_into(job, queue=run.queue)
            move = moves.move(place, job, "dead", text=text, reason=str(REJECTED), is_skipped=True)
        elif on_conflict == "log":
            move = moves.move(place, job, "nowhere", reason=REJECTED.message, is_skipped=True)
        else:
            since = job.timestamp("waiting_since") or _first_wait(job)
            text = job.edited(queue=run.queue, waiting_on=limit.id, waiting_since=since)
            wait = Wait(limit, since, self._version, lost_race="waiting_on" in job.fields)
            move = moves.move(place, job, "waiting", text=text, wait=wait)
        if self._holder.move(move) is Answer.MOVED and move.how.to != "waiting":
            log_job(logging.INFO, job, "not run: %s", REJECTED.message)
