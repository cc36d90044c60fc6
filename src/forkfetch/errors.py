"""What forkfetch raises, and what a job raises to steer it."""

from forkfetch.api.values import Duration, seconds


class ForkfetchError(Exception):
    """The base of forkfetch's errors."""


class ConfigError(ForkfetchError, ValueError):
    """A setting, an app or a server that cannot work, however long one waits."""


class EnqueueError(ForkfetchError):
    """A job was not confirmed. From `enqueue_many`, `enqueued` counts those that were."""

    enqueued = 0


class DuplicateJob(EnqueueError):
    """Another job holds the unique lock, and `on_conflict` is "raise"."""


class JobFailed(ForkfetchError):
    """The job ended without a result, or nothing is known of it, of a batch or of a batch's results.

    `error_class` and `error_message` are those of the job's last exception, or None.
    """

    def __init__(self, *args: object, error_class: str | None = None, error_message: str | None = None) -> None:
        super().__init__(*args)
        self.error_class, self.error_message = error_class, error_message


class ResultTimeout(ForkfetchError, TimeoutError):
    """The job had not ended when the wait for its result ran out."""


class UnknownJob(ForkfetchError):
    """A payload names a job that this worker's app does not define."""


class BadCheckpoint(ForkfetchError, TypeError, ValueError):
    """A checkpoint is too large or is not JSON. A retry would end the same way, so a job that raises this is dead."""


class Expired(Exception):
    """In place of a job's call, when its time to start has passed."""


class Retry(BaseException):
    """Raise in a job to spend a retry, and run again after `delay` or the usual backoff."""

    delay: float | None = None  # For a subclass with a constructor of its own.

    def __init__(self, delay: Duration | None = None) -> None:
        self.delay = None if delay is None else seconds(delay, "delay")

    def __str__(self) -> str:
        return "the job asked to be retried"


class Requeue(BaseException):
    """Raise in a job to put it back without spending a retry. After a delay it joins the back, or else the `front`."""

    delay: float = 0
    front = False

    def __init__(self, delay: Duration = 0, *, front: bool = False) -> None:
        self.delay, self.front = seconds(delay, "delay"), front


class Discard(BaseException):
    """Raise in a job to end it, with no retry and no entry in the dead set."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


TIMED_OUT = "the job ran past its timeout"
WAS_CANCELLED = "the job was cancelled"


class Interruption(BaseException):
    """What the worker raises in a job to stop it."""


class JobTimeout(Interruption):
    """Raised in a job that has run past its timeout."""


class JobCancelled(Interruption):
    """Raised in a job that is cancelled while it runs."""
