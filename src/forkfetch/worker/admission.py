"""What a fetched job needs before it may start: its turn as the suspect, its lock, its permits and its record."""

import copy
import logging
import time

from forkfetch._fast import Run
from forkfetch.api.definition import Definition
from forkfetch.api.registry import JobRegistry
from forkfetch.errors import DuplicateJob, JobTimeout
from forkfetch.logs.logger import log_job
from forkfetch.protocol import limits, locks, moves, policy, records
from forkfetch.protocol.enqueue import REJECTED
from forkfetch.protocol.exchange import ADMITTED_WITH_PERMITS, NOT_ADMITTED
from forkfetch.protocol.header import FIELD, MUST_ASK, Limit, limits_text
from forkfetch.protocol.keys import RESCHEDULE_SECONDS
from forkfetch.protocol.limits import Needs, Version, Wait
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Payload
from forkfetch.system.process_context import ProcessContext
from forkfetch.worker.driver import Driver


def _marked_as_waiting(job: Payload, queue: str, limit: Limit, **changes: object) -> tuple[bytes, float]:
    """Its text, and the time that places it in its queue's line. Among the lines, the first to have waited goes first.

    In a line it goes by its enqueue, since workers make jobs wait in no particular order.
    """
    now = time.time()
    since = job.timestamp("waiting_since") or min(job.timestamp("enqueued_at") or now, now)
    waited_at = ("waiting_on" in job.fields and job.timestamp("waited_at")) or now
    return job.edited(queue=queue, waiting_on=limit.id, waiting_since=since, waited_at=waited_at, **changes), since


def _has_run(job: Payload) -> bool:
    return bool(job.attempt > 1 or job.crashes or job.get("resumed", bool))


def _limits_of(run: Run, definition: Definition) -> list[Limit]:
    """Key functions run in here."""
    return definition.limits_for((run.args or (), run.kwargs or {}))


def _with_flag_to_ask(job: Payload) -> str | None:
    """For a header whose limits are not this worker's. Each fetch would take those, and wake a waiter for them."""
    header = job.header
    return header._replace(flags=header.flags.replace(MUST_ASK, "") + MUST_ASK).written() if header else None


def needs_without_limits(run: Run) -> Needs:
    """What the job's start does to its lock and its record."""
    job, lock = run.job, run.job.lock
    needs = Needs([], job.jid, job.name)
    if lock and lock.type != "while_executing":
        needs.unlock = lock.digest if lock.ends_at_start else None
        if lock.on_conflict == "reschedule":
            needs.claim = locks.claim_again(job, lock, job.timestamp("created_at") if _has_run(job) else None)
    if job.has_jid and (run.token or run.result_ttl or (lock and lock.ends_with_job)):
        needs.record = records.wanted_for(job, run.result_ttl)
    return needs


class Admission:
    """Each step returns whether the run may go on. If not, its job has been moved, or was gone."""

    _driver: Driver

    def __init__(self, context: ProcessContext, registry: JobRegistry) -> None:
        self._identity = context.identity
        self._max_crashes = context.settings.max_crashes
        self._suspect_limit = limits.suspect_limit(context.identity)
        self._version = Version(registry.limits_version(), context.settings.heartbeat_ttl)

    def for_driver(self, driver: Driver) -> "Admission":
        other = copy.copy(self)
        other._driver = driver
        return other

    def before_decoding(self, run: Run) -> bool:
        """Decoding runs the app's code too, so a suspect must be known as one by then."""
        job = run.job
        if not policy.is_suspect(job.crashes, self._max_crashes):
            return True
        needs = Needs([self._suspect_limit], job.jid, job.name)
        verdict = self._driver.admit(needs, run.text)
        if isinstance(verdict, Limit):
            self._put_off(run, policy.crash_pause())
        return verdict == "go"

    def before_calling(self, run: Run) -> bool:
        """Raises what a key function does, and the failures that a job can have without running."""
        definition = run.definition
        assert definition is not None
        if not run.is_ordinary and run.job.get("killed_for_timeout", bool):
            raise JobTimeout(
                "the job ran past its timeout, and its worker was ended because the job, or a thread, ran on"
            )
        own = run.call(_limits_of, run, definition) if definition.limits or definition.excludes_duplicates else []
        is_foreseen = limits_text(own) == (run.header_limits or "")
        if is_foreseen and self._has_all(run, own):
            return True
        needs = self._needs(run, own)
        verdict = self._driver.admit(needs, run.text)
        if verdict == "locked":
            self._put_off(run, RESCHEDULE_SECONDS)
        elif isinstance(verdict, Limit):
            is_duplicate = definition.excludes_duplicates and verdict is needs.limits[0]
            self._wait_or_reject(run, definition, verdict, is_duplicate=is_duplicate, is_foreseen=is_foreseen)
        return verdict == "go"

    def _has_all(self, run: Run, own: list[Limit]) -> bool:
        """Whether a job with the limits of its header needs nothing of Redis, or just what its fetch gave it."""
        if run.lacks_own_ttl or (not run.is_ordinary and policy.is_suspect(run.job.crashes, self._max_crashes)):
            return False
        if own:
            return run.admitted == ADMITTED_WITH_PERMITS and self._driver.use_fetched_permits()
        if self._driver.has_permits:
            return False
        if run.admitted != NOT_ADMITTED:
            return run.is_ordinary or "waiting_on" not in run.job.fields
        is_unknown_to_redis = not (run.token or run.result_ttl)
        return is_unknown_to_redis and (run.is_ordinary or not (run.job.lock or "waiting_on" in run.job.fields))

    def _needs(self, run: Run, own: list[Limit]) -> Needs:
        job, needs = run.job, needs_without_limits(run)
        needs.limits = own
        if policy.is_suspect(job.crashes, self._max_crashes):
            needs.limits.append(self._limit_of_suspect(job))
        return needs

    def _limit_of_suspect(self, job: Payload) -> Limit:
        return self._suspect_limit

    def _put_off(self, run: Run, delay: float) -> None:
        text = run.job.edited(queue=run.queue)
        self._driver.move(moves.move(self._driver.place, run.job, "schedule", text=text, delay=delay))

    def _wait_or_reject(
        self, run: Run, definition: Definition, limit: Limit, *, is_duplicate: bool, is_foreseen: bool
    ) -> None:
        job, place, unique = run.job, self._driver.place, definition.unique
        # Only a newcomer is a duplicate. One that was let in before waits its turn, as does one that a batch counts on.
        is_duplicate = is_duplicate and not (job.batch or _has_run(job) or "waiting_on" in job.fields)
        on_conflict = unique.on_conflict if unique and unique.type == "while_executing" and is_duplicate else None
        if on_conflict == "raise":
            raise DuplicateJob(REJECTED.message)
        if on_conflict == "reject":
            text = REJECTED.written_into(job, queue=run.queue)
            move = moves.move(place, job, "dead", text=text, reason=str(REJECTED), is_skipped=True)
        elif on_conflict == "log":
            move = moves.move(place, job, "nowhere", reason=REJECTED.message, is_skipped=True)
        else:
            header = {FIELD: _with_flag_to_ask(job)} if run.header_limits and not is_foreseen else {}
            text, since = _marked_as_waiting(job, run.queue, limit, **header)
            wait = Wait(limit, since, self._version, lost_race="waiting_on" in job.fields)
            move = moves.move(place, job, "waiting", text=text, wait=wait)
        if self._driver.move(move) is Answer.MOVED and move.how.to != "waiting":
            log_job(logging.INFO, job, "not run: %s", REJECTED.message)
