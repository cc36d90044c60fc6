"""A fast, crash-safe Redis job worker. Only the names in `__all__` are public."""

from forkfetch.app import App
from forkfetch.context import JobContext, current_job
from forkfetch.errors import (
    ConfigError,
    Discard,
    DuplicateJob,
    EnqueueError,
    ForkfetchError,
    JobFailed,
    JobTimeout,
    Requeue,
    ResultTimeout,
    Retry,
)
from forkfetch.handle import Handle
from forkfetch.job import Job
from forkfetch.master import Master
from forkfetch.rules import Concurrency, Rate, Unique

__all__ = [
    "App",
    "Concurrency",
    "ConfigError",
    "Discard",
    "DuplicateJob",
    "EnqueueError",
    "ForkfetchError",
    "Handle",
    "Job",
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
