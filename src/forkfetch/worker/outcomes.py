"""Everything that the compiled loop hands to Python: jobs that need more than a call, and failures."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from forkfetch.api import context
from forkfetch.api.context import JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook
from forkfetch.encoding.failures import Failure
from forkfetch.encoding.payloads import Payload, Unreadable
from forkfetch.errors import Discard, DuplicateJob, JobTimeout, Requeue, Retry
from forkfetch.runtime import policy
from forkfetch.runtime.logs import log, log_job
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.shared_state import OTHER_JOBS, Outcome, WorkerSlot
from forkfetch.store import limits, moves
from forkfetch.store.enqueue import REJECTED
from forkfetch.store.limits import Limit
from forkfetch.store.moves import Destination
from forkfetch.worker import retries
from forkfetch.worker.admission import Admission
from forkfetch.worker.fetcher import Fetcher
from forkfetch.worker.runner import Runner

T = TypeVar("T")

LEAST_HOOK_TIMEOUT = 5.0  # A job's short timeout must not cut off the report of that timeout.


@dataclass
class Run:
    job: Payload
    described: JobContext
    definition: Definition | None
    started: int


class Outcomes:
    def __init__(self, context: ProcessContext, slot: WorkerSlot, runner: Runner, fetcher: Fetcher) -> None:
        self.context = context
        self.slot = slot
        self.runner = runner
        self.fetcher = fetcher
        self.registry = runner.registry
        self.metrics = {name: slot.metrics.of_job(name) for name in (OTHER_JOBS, *self.registry.jobs)}
        self.current: Run | None = None
        self.version = limits.Version(self.registry.limits_version(), context.settings.heartbeat_ttl)

    def timeout_of(self, definition: Definition | None) -> float:
        own = None if definition is None else definition.timeout
        return (self.context.settings.timeout or 0) if own is None else own

    def read(self, text: bytes) -> Run:
        job = Payload(text)
        described = self.runner.describe(job, self.fetcher.place.queue or job.queue)
        return Run(job, described, self.registry.jobs.get(job.name), time.monotonic_ns())

    def run_other(self, text: bytes) -> bool:
        """Run a job in Python. True if it was a plain success, which the next fetch acknowledges."""
        try:
            run = self.current = self.read(text)
        except Unreadable as reason:
            self.bury_unreadable(text, reason)
            return False
        try:
            return self._admit_and_perform(run)
        finally:
            self.current = None

    def bury_unreadable(self, text: bytes, reason: Unreadable) -> None:
        self.fetcher.move(moves.move_entry(self.fetcher.place, text, "dead", reason=str(reason)))
        log.error("Moved an entry of queue %s to the dead set, unchanged: %s.", self.fetcher.place.queue, reason)
        self.metrics[OTHER_JOBS].record(Outcome.DEAD, 0)

    def _admit_and_perform(self, run: Run) -> bool:
        try:
            definition, admission = self._as_user(run, self._prepare, run)
        except BaseException as error:
            self.raised(run, error)
            return False
        start = admission.start
        verdict = self.fetcher.retry_until_confirmed(limits.admit, start, run.job.text) if start.needs_redis else "go"
        if verdict != "go":
            self._turn_away(run, admission, verdict)
            return False
        log_job(logging.DEBUG, run.job, "started")
        run.started = time.monotonic_ns()
        try:
            result = self._as_user(run, self.runner.perform, definition, run.described)
        except BaseException as error:
            self.raised(run, error)
            return False
        try:
            value = definition.arguments.result.encode(result, "Its result") if start.result_ttl else b""
            if breach := self.registry.payload_limits.breach(value):
                raise ValueError(f"Its result cannot be stored: {breach}.")
        except Exception as error:
            self._fail(run, error, may_retry=False)  # A retry would repeat its work and end the same way.
            return False
        plain = not start.needs_redis
        if plain:
            self.fetcher.unlock_with_acknowledgement(run.job)
        else:
            self.fetcher.move(moves.success(self.fetcher.place, run.job, value))
        log_job(logging.DEBUG, run.job, "done in %.3f s", self._count(run, Outcome.SUCCEEDED))
        return plain

    def _prepare(self, run: Run) -> tuple[Definition, Admission]:
        definition = self.runner.look_up(run.job, run.described)
        if run.job.get("killed_for_timeout", bool):
            raise JobTimeout("the job ran past its timeout, did not stop when told, and its worker was killed")
        where = self.fetcher.place, self.context.identity, self.context.settings.max_crashes
        return definition, Admission(run.job, run.described, definition, *where)

    def _as_user(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        return self.slot.table.call(function, args, None, self.timeout_of(run.definition))

    def _as_hook(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        timeout = self.timeout_of(run.definition)
        return self.slot.table.call(function, args, None, timeout and max(timeout, LEAST_HOOK_TIMEOUT))

    def _turn_away(self, run: Run, admission: Admission, why: str | Limit) -> None:
        job = run.job
        if not isinstance(why, Limit):
            if why == "locked":
                self._move(run, "schedule", delay=policy.RESCHEDULE_SECONDS, text=self._edited(run))
        elif why is admission.suspect:
            self._move(run, "schedule", delay=policy.crash_pause(), text=self._edited(run))
        elif why is not admission.exclusion or admission.on_conflict in (None, "replace", "reschedule"):
            since = job.timestamp("waiting_since") or time.time()
            text = self._edited(run, waiting_on=why.id, waiting_since=since)
            self._move(run, "waiting", wait=limits.Wait(why, since, self.version), text=text)
        elif admission.on_conflict == "raise":
            self.raised(run, DuplicateJob(REJECTED.message))
        else:
            log_job(logging.INFO, job, "not run: %s", REJECTED.message)
            if admission.on_conflict == "reject":
                self._move(
                    run, "dead", text=REJECTED.written_into(job, queue=run.described.queue), reason=str(REJECTED)
                )
            else:
                self._move(run, "nowhere", reason=REJECTED.message)

    def raised(self, run: Run, error: BaseException) -> None:
        if isinstance(error, Requeue):
            text = self._edited(run, resumed=True if run.job.lock else None, waiting_on=None, waiting_since=None)
            self._move(run, "schedule" if error.delay else "front", delay=error.delay, text=text)
            self._count(run, Outcome.REQUEUED)
            log_job(logging.DEBUG, run.job, "requeued")
        elif isinstance(error, Discard):
            reason = Failure.of(error).message
            self._move(run, "nowhere", reason=f"it was discarded: {reason}")
            self._count(run, Outcome.DISCARDED)
            log_job(logging.INFO, run.job, "discarded: %s", reason)
        else:
            self._fail(run, error, may_retry=retries.has_retries_left(run.job, run.definition))

    def _fail(self, run: Run, error: BaseException, *, may_retry: bool) -> None:
        job, failure = run.job, Failure.of(error)
        asked = isinstance(error, Retry)
        self._count(run, Outcome.RETRIED if may_retry else Outcome.DEAD)
        text = failure.written_into(job, queue=job.get("retry_queue", str) or run.described.queue)
        details = None if asked else failure.traceback
        if may_retry:
            delay = self._retry_delay(run, error)
            self._move(run, "retry", delay=delay, text=text)
            level = logging.INFO if asked else logging.WARNING
            log_job(
                level, job, "attempt %d failed, retrying in %g s: %s", job.attempt, delay, failure, traceback=details
            )
        else:
            buried = retries.wants_burial(job)
            self._move(run, "dead" if buried else "nowhere", text=text, status="dead", reason=str(failure))
            fate = "moved to the dead set" if buried else "dropped, as its payload asks"
            log_job(logging.ERROR, job, "attempt %d failed, %s: %s", job.attempt, fate, failure, traceback=details)
        # After the move: a hook that hangs or crashes would otherwise have the job fail again, for ever.
        if not asked:
            self._tell(self.registry.on_error, run, error)
        if not may_retry:
            self._tell(self.registry.on_dead, run, error)

    def _retry_delay(self, run: Run, error: BaseException) -> float:
        try:
            return self._as_hook(run, retries.retry_delay, run.job, run.definition, error)
        except BaseException as problem:
            log_job(logging.ERROR, run.job, "its backoff failed, so the default applies: %s", Failure.of(problem))
            return policy.retry_delay(run.job.attempt)

    def _tell(self, hooks: list[Hook], run: Run, error: BaseException) -> None:
        def call(hook: Hook) -> None:
            context.active.set(run.described)
            self.runner.call(hook, run.described, error)

        for hook in hooks:
            try:
                self._as_hook(run, call, hook)
            except BaseException as problem:
                failure = Failure.of(problem)
                log_job(logging.ERROR, run.job, "a hook raised %s", failure, traceback=failure.traceback)

    def _edited(self, run: Run, **changes: object) -> bytes:
        return run.job.edited(queue=run.described.queue, **changes)

    def _move(self, run: Run, to: Destination, **how: Any) -> None:
        self.fetcher.move(moves.move(self.fetcher.place, run.job, to, **how))

    def _count(self, run: Run, outcome: Outcome) -> float:
        elapsed = time.monotonic_ns() - run.started
        self.metrics.get(run.job.name, self.metrics[OTHER_JOBS]).record(outcome, elapsed)
        return elapsed / 1e9
