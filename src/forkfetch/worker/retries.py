"""Whether and when a failed job runs again."""

import time

from forkfetch.api.definition import Definition
from forkfetch.api.values import seconds
from forkfetch.encoding.payloads import Payload
from forkfetch.errors import Retry
from forkfetch.runtime import policy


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


def wants_burial(job: Payload) -> bool:
    """In Sidekiq's format, `retry: false` and `dead: false` both keep a job out of the dead set."""
    return job.get("retry", bool) is not False and job.get("dead", bool) is not False


def retry_delay(job: Payload, definition: Definition | None, error: BaseException) -> float:
    """Raises whatever the job's own backoff does."""
    if isinstance(error, Retry) and error.delay is not None:
        return error.delay
    if definition is not None and definition.backoff is not None:
        return seconds(definition.backoff(job.attempt, error), "What backoff returns")
    return policy.retry_delay(job.attempt)
