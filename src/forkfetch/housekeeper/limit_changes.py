"""Keeps waiting jobs from being stranded by a deploy that changes or removes their limit.

Each housekeeper announces a hash of its app's limits, and so does a worker that makes a job wait.
When nobody announces one any more, every waiter goes back to its queue, to be judged by the code that is running now.
"""

import time
from collections.abc import Iterator

from forkfetch.api.registry import JobRegistry
from forkfetch.protocol import limits
from forkfetch.redis import Connection


class LimitChanges:
    def __init__(self, registry: JobRegistry, ttl: float) -> None:
        self.version = limits.Version(registry.limits_version(), ttl)
        self.due_at = 0.0  # Monotonic.
        self.lapsed: list[bytes] = []
        self.pages: Iterator[bool] | None = None

    def step(self, connection: Connection) -> None:
        self.lapsed = self.lapsed or limits.renew_version(connection, self.version)
        if self.lapsed:
            pages, self.pages = self.pages or limits.recheck_in_pages(connection), None  # An error ends them.
            if next(pages, False):
                self.pages = pages
                return
            limits.forget_versions(connection, self.lapsed)  # Last, so that another finishes this if we die.
            self.lapsed = []
        self.due_at = time.monotonic() + self.version.ttl / 5
