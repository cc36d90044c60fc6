"""Settling a run: its move, and then the count, the log line and the hooks that Redis's answer allows."""

import contextlib
import copy
import logging

from forkfetch._fast import Run
from forkfetch.api.definition import Definition
from forkfetch.api.registry import JobRegistry
from forkfetch.errors import Expired
from forkfetch.logs.logger import log, log_job
from forkfetch.protocol import policy
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.keys import HOOK_JOB, OTHER_NAMES
from forkfetch.protocol.moves import Additions, Answer
from forkfetch.protocol.payloads import Unreadable
from forkfetch.system._metrics import JobMetrics
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker import additions, decisions
from forkfetch.worker.driver import Driver

LEAST_HOOK_TIMEOUT = 5.0  # A job's short timeout must not cut off the report of that timeout.

_NOT_STORED = {
    Answer.GONE: "this worker no longer held the job, so that was not stored",
    Answer.IN_DOUBT: "this worker lost Redis and then the job, so that may not have been stored",
    Answer.SET_ASIDE: "Redis could not put the job where that leads",
}


def log_start(run: Run) -> None:
    with contextlib.suppress(Unreadable):
        log_job(logging.DEBUG, run.job, "started")


def log_success(run: Run, elapsed_ns: int) -> None:
    with contextlib.suppress(Unreadable):
        log_job(logging.DEBUG, run.job, "done in %.3f s", elapsed_ns / 1e9)


def why_interrupted(run: Run) -> str:
    return "it was cancelled" if run.is_cancelled else "it ran past its timeout"


def _retry_delay(run: Run, error: BaseException) -> float:
    try:
        return run.call(decisions.retry_delay, run, error, least_timeout=LEAST_HOOK_TIMEOUT)
    except BaseException as problem:
        failure = Failure.of(problem)
        log_job(logging.ERROR, run.job, "its backoff failed, so the default applies: %s", failure, failure=failure)
        return policy.retry_delay(run.job.attempt)


class Outcomes:
    _driver: Driver

    def __init__(self, registry: JobRegistry, slot: WorkerSlot) -> None:
        self._registry = registry
        names = [OTHER_NAMES, *registry.jobs]
        if any(map(registry.finish_hooks, registry.jobs.values())):
            names.append(HOOK_JOB)
        self._metrics = {name: slot.metrics.of_job(name) for name in names}

    def for_driver(self, driver: Driver) -> "Outcomes":
        other = copy.copy(self)
        other._driver = driver
        return other

    def metrics_of(self, definition: Definition | None) -> JobMetrics:
        return self._metrics.get(definition.name if definition else OTHER_NAMES, self._metrics[OTHER_NAMES])

    def succeeded(self, run: Run) -> bool:
        """For a success that the compiled loop cannot settle. True if the next exchange is to carry it."""
        ending = decisions.success(run, self._driver.place)
        how = ending.how
        if run.additions is not None and run.additions.unsent:
            how.adds = self._hand_over(run)
        if not (run.token or run.result_ttl or run.resumed_from or run.job.lock or how.finish_hooks):
            self._driver.done.append(run.text)
        elif run.job.has_jid and not how.adds and self._driver.keep_result(ending.value):
            self._driver.endings.append(ending)
        else:  # The master could not make this ending in our place.
            self._driver.move(ending)
            return False
        return True

    def _hand_over(self, run: Run) -> Additions:
        return additions.hand_over(run)

    def raised(self, run: Run, error: BaseException, elapsed_ns: int) -> None:
        decision = decisions.decide(run, self._driver.place, error, _retry_delay)
        answer = self._driver.move(decision.move)
        if answer is Answer.CANCELLED:
            decision = decisions.cancelled(decision.move, decision.job, error)
        elif answer is Answer.REPLACED:
            decision = decisions.replaced(decision, error)
        elif answer is not Answer.MOVED:
            if decision.job is not None and not isinstance(error, Expired):
                message = f"it raised, but {_NOT_STORED[answer]}: {Failure.of(error)}"
                log_job(logging.WARNING, decision.job, "%s", message, failure=decision.failure)
            return
        if decision.job is not None and decision.job.get("killed_for_timeout", bool):
            elapsed_ns = run.timeout_ns  # At least. It ran in another worker.
        self.metrics_of(run.definition).record(decision.outcome, elapsed_ns)
        if decision.job is None:
            log.log(decision.level, "%s", decision.message)
        else:
            log_job(decision.level, decision.job, "%s", decision.message, failure=decision.failure)
        # After the move: a hook that hangs or crashes would otherwise have the job fail again, for ever.
        for hook in decision.hooks(self._registry):
            try:
                run.call(hook, run.job_context, error, least_timeout=LEAST_HOOK_TIMEOUT)
            except BaseException as problem:
                failure = Failure.of(problem)
                log_job(logging.ERROR, run.job, "a hook raised %s", failure, failure=failure)
