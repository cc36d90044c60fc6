"""A fast, crash-safe Redis job worker. Only the names in `__all__` are public."""

from forkfetch.api.app import App
from forkfetch.api.batch import Batch
from forkfetch.api.calls import Call
from forkfetch.api.context import JobContext, current_job
from forkfetch.api.handle import Handle
from forkfetch.api.job import Job
from forkfetch.api.master import Master
from forkfetch.api.rules import Concurrency, Debounce, Rate, Unique
from forkfetch.errors import (
    ConfigError,
    Discard,
    DuplicateJob,
    EnqueueError,
    ForkfetchError,
    JobCancelled,
    JobFailed,
    JobTimeout,
    Requeue,
    ResultTimeout,
    Retry,
)
from forkfetch.protocol.batches import BatchStatus

__all__ = [
    "App",
    "Batch",
    "BatchStatus",
    "Call",
    "Concurrency",
    "ConfigError",
    "Debounce",
    "Discard",
    "DuplicateJob",
    "EnqueueError",
    "ForkfetchError",
    "Handle",
    "Job",
    "JobCancelled",
    "JobContext",
    "JobFailed",
    "JobTimeout",
    "Master",
    "Rate",
    "Requeue",
    "ResultTimeout",
    "Retry",
    "Unique",
    "current_job",
]
