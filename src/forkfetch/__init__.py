"""A fast, crash-safe Redis job worker. Only the names in `__all__` are public."""

from forkfetch.api.app import App
from forkfetch.api.context import JobContext, current_job
from forkfetch.api.handle import Handle
from forkfetch.api.job import Job
from forkfetch.api.master import Master
from forkfetch.api.rules import Concurrency, Rate, Unique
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
