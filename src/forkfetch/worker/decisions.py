"""What an exception leads to, for a worker and for `capture` alike. Deciding changes nothing."""

import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from forkfetch._fast import Run
from forkfetch.api.definition import Definition
from forkfetch.api.registry import Hook, JobRegistry
from forkfetch.api.values import seconds
from forkfetch.arguments.arguments import fits
from forkfetch.errors import BadCheckpoint, Discard, Expired, JobCancelled, JobTimeout, Requeue, Retry
from forkfetch.protocol import moves, policy, records
from forkfetch.protocol.cancels import CANCELLED
from forkfetch.protocol.failures import Failure, because_of, start_at_job
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.moves import Move
from forkfetch.protocol.payloads import CRASH_FIELDS, Payload, Unreadable
from forkfetch.protocol.places import Place
from forkfetch.system.shared_state import Outcome

DelayOf = Callable[[Run, BaseException], float]

# The run ended without a crash, so the job is no suspect any more.
_CLEARED = dict.fromkeys(CRASH_FIELDS)


@dataclass(frozen=True)
class Decision:
    """All but the move applies only once that is made. `job` is None for an entry that is not one."""

    outcome: Outcome
    move: Move
    job: Payload | None
    level: int
    message: str
    failure: Failure | None = None  # If its traceback is to be logged.
    calls_on_error: bool = False
    calls_on_dead: bool = False

    def hooks(self, registry: JobRegistry) -> list[Hook]:
        return (registry.on_error if self.calls_on_error else []) + (registry.on_dead if self.calls_on_dead else [])


def has_retries_left(job: Payload, definition: Definition | None) -> bool:
    """A payload's own number wins. `true` leaves it to the job's definition."""
    if job.get("retry", bool) is False:
        return False
    if window := job.get("retry_for", float):
        return time.time() < (job.timestamp("failed_at") or time.time()) + window
    allowed = job.get("retry", int)
    if allowed is None:
        allowed = policy.DEFAULT_RETRIES if definition is None or definition.retries is None else definition.retries
    return job.attempt <= allowed


def _is_among(error: BaseException, classes: tuple[type[BaseException], ...]) -> bool:
    """A task group wraps what is raised in it, so a group counts if all its exceptions do."""
    is_group = sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup)  # noqa: F821
    return isinstance(error, classes) or (is_group and all(_is_among(each, classes) for each in error.exceptions))  # type: ignore[attr-defined]


def _is_from_bad_checkpoint(error: BaseException) -> bool:
    """A retry would repeat the work before the checkpoint, and end the same way."""
    return any(each is not None and _is_among(each, (BadCheckpoint,)) for each in (error, error.__cause__))


def _is_retried(run: Run, error: BaseException) -> bool:
    """`retry_on` is about the job's own code. What fails before that, as in a deploy, is retried as ever."""
    job = run.definition
    if _is_from_bad_checkpoint(error):
        return False
    if job is None or job.retry_on is None or not (run.was_called or isinstance(error, JobTimeout)):
        return True
    if isinstance(error, TypeError) and not fits(job.arguments.accepted, run.args or (), run.kwargs or {}):
        return True
    return _is_among(error, (Retry, *job.retry_on))


def retry_delay(run: Run, error: BaseException) -> float:
    """Raises whatever the job's own backoff does."""
    if isinstance(error, Retry) and error.delay is not None:
        return seconds(error.delay, "Retry's delay")
    if run.definition is not None and run.definition.backoff is not None:
        return seconds(run.definition.backoff(run.job.attempt, error), "What backoff returns")
    return policy.retry_delay(run.job.attempt)


def _finish_hooks(run: Run) -> FinishHooks | None:
    """They are for a job that the app lacks too, since this worker serves its queue."""
    registry = run.executor.registry
    return "all" if registry.on_finish else registry.finish_hooks(run.definition)


def decide(run: Run, place: Place, error: BaseException, delay_of: DelayOf) -> Decision:
    """`delay_of` is `retry_delay`, with whatever care the caller takes of the app's code."""
    start_at_job(error, () if run.definition is None else run.definition.codes)
    decision = _decide(run, place, error, delay_of)
    if decision.job is None:
        return decision
    how = decision.move.how
    if decision.job.name == HOOK_JOB:  # Those hooks are for the app's jobs.
        return replace(decision, calls_on_error=False, calls_on_dead=False)
    if run.result_ttl and decision.job.has_jid:  # It may have failed before it was given a record.
        how.record = records.wanted_for(decision.job, run.result_ttl)
    how.finish_hooks, how.calls_on_dead = _finish_hooks(run), decision.calls_on_dead
    return decision


def success(run: Run, place: Place) -> Move:
    ending = moves.success(place, run.text, run.stored_result, run.job)
    if run.job.name != HOOK_JOB:
        ending.how.finish_hooks = _finish_hooks(run)
    return ending


def cancelled(move: Move, job: Payload | None, error: BaseException) -> Decision:
    if not isinstance(error, Exception):
        return Decision(Outcome.CANCELLED, move, job, logging.INFO, "cancelled")
    failure = Failure.of(error)  # No hook or dead set will have it.
    return Decision(Outcome.CANCELLED, move, job, logging.WARNING, f"cancelled, and raised {failure}", failure)


def replaced(decision: Decision, error: BaseException) -> Decision:
    """Its failure is still one, and is told to the hooks."""
    how = "requeued" if decision.outcome is Outcome.REQUEUED else f"failed with {Failure.of(error)}"
    return replace(decision, message=f"{how}, and a newer call takes its place")


def _expiry(job: Payload, place: Place, reason: str, level: int = logging.INFO) -> Decision:
    move = moves.move(place, job, "nowhere", status="expired", reason=reason)
    return Decision(Outcome.EXPIRED, move, job, level, f"expired: {reason}")


def _decide(run: Run, place: Place, error: BaseException, delay_of: DelayOf) -> Decision:
    try:
        job = run.job
    except Unreadable as reason:
        return _burial_unread(run, place, None, reason)
    if isinstance(error, Unreadable):
        return _burial_unread(run, place, job, error)
    time_left = job.start_by - run.executor.clock()
    if isinstance(error, Expired):
        return _expiry(job, place, f"its time to start ran out {-time_left:,.3f} s before a worker took it")
    if isinstance(error, Requeue):
        try:
            delay = seconds(error.delay or 0, "Requeue's delay")  # A subclass may have set it to anything.
        except (TypeError, ValueError) as mistake:
            mistake.__cause__ = error
            return _decide(run, place, mistake, delay_of)
        if delay > time_left:
            return _expiry(job, place, "it was requeued for after its time to start" + because_of(error))
        # At the front, it also keeps its place among the waiters of a limit.
        since = job.timestamp("waiting_since") or job.timestamp("enqueued_at") if error.front else None
        changes = {"waiting_on": None, "waiting_since": since, "to_front": True if delay and error.front else None}
        resumed = True if job.lock or (run.definition and run.definition.unique) else None
        text = job.edited(queue=run.queue, resumed=resumed, **changes, **_CLEARED)
        move = moves.move(place, job, "schedule" if delay else "front", text=text, delay=delay)
        move.how.has_had_turn = True
        return Decision(Outcome.REQUEUED, move, job, logging.DEBUG, "requeued" + because_of(error))
    if isinstance(error, JobCancelled):
        return cancelled(moves.move(place, job, "nowhere", reason=CANCELLED), job, error)
    failure = Failure.of(error)
    if isinstance(error, Discard):
        move = moves.move(place, job, "nowhere", reason=f"it was discarded: {failure.message}", is_skipped=True)
        move.how.error = failure.kind, failure.message
        return Decision(Outcome.DISCARDED, move, job, logging.INFO, f"discarded: {failure.message}")

    asked = isinstance(error, Retry)
    text = failure.written_into(job, queue=job.get("retry_queue", str) or run.queue, **_CLEARED)
    shown = None if asked else failure
    # Once it has returned, its result is at fault. A retry would repeat its work and end the same way.
    if not run.has_returned and has_retries_left(job, run.definition) and _is_retried(run, error):
        delay, level = delay_of(run, error), logging.INFO if asked else logging.WARNING
        if delay > time_left:
            why = f"attempt {job.attempt} failed, and a retry would come after its time to start: {failure}"
            decision = _expiry(job, place, why, level)
            decision.move.how.error = failure.kind, failure.message
            return replace(decision, failure=shown, calls_on_error=not asked)
        move = moves.move(place, job, "retry", text=text, delay=delay)
        message = f"attempt {job.attempt} failed, retrying in {delay:g} s: {failure}"
        return Decision(Outcome.RETRIED, move, job, level, message, shown, calls_on_error=not asked)

    # In Sidekiq's format, `retry: false` and `dead: false` both keep a job out of the dead set.
    buried = job.get("retry", bool) is not False and job.get("dead", bool) is not False
    move = moves.move(place, job, "dead" if buried else "nowhere", text=text, status="dead", reason=str(failure))
    fate = "moved to the dead set" if buried else "dropped, as its payload asks"
    message = f"attempt {job.attempt} failed, {fate}: {failure}"
    return Decision(
        Outcome.DEAD, move, job, logging.ERROR, message, shown, calls_on_error=not asked, calls_on_dead=True
    )


def _burial_unread(run: Run, place: Place, job: Payload | None, reason: Unreadable) -> Decision:
    move = moves.burial_unread(place, run.text, str(reason))
    message = f"Moved an entry of queue {run.queue} to the dead set, unchanged: {reason}."
    return Decision(Outcome.DEAD, move, job, logging.ERROR, message)
