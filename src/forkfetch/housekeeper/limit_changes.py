"""Keeps waiting jobs from being stranded by a deploy that changes or removes their limit.

Each housekeeper announces a digest of its app's limits, and so does a worker that makes a job wait.
When nobody announces one any more, every waiter goes back to its queue, to be judged by the code that is running now.
"""

import time

from forkfetch.api.definition import Catalog
from forkfetch.store import limits
from forkfetch.store.connection.connection import Link


class Rulebook:
    def __init__(self, catalog: Catalog, ttl: float) -> None:
        self.digest = catalog.rulebook()
        self.ttl = ttl
        self.due_at = 0.0  # Monotonic.
        self.lapsed: list[bytes] = []
        self.cursor = b"0"

    def step(self, link: Link) -> None:
        self.lapsed = self.lapsed or limits.renew_rulebook(link, self.digest, self.ttl)
        if self.lapsed:
            self.cursor = limits.recheck_page(link, self.cursor)
            if self.cursor != b"0":
                return
            limits.forget_rulebooks(link, self.lapsed)  # Last, so that another finishes this if we die.
            self.lapsed = []
        self.due_at = time.monotonic() + self.ttl / 5
