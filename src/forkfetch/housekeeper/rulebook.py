"""Keeps waiting jobs from being stranded by a deploy that changes or removes their limit.

Each housekeeper announces a digest of its app's limits. When nobody announces one any more,
every waiter goes back to its queue, to be judged by the code that is running now.
"""

import time

from forkfetch.definition import Catalog
from forkfetch.rules import digest
from forkfetch.store import limits
from forkfetch.store.link import Link


class Rulebook:
    def __init__(self, catalog: Catalog, ttl: float) -> None:
        declared = [
            (name, rule.limit, getattr(rule, "per", None), rule.name, callable(rule.key) or rule.key)
            for name, job in sorted(catalog.jobs.items())
            for rule in job.limits
        ]
        self.digest = digest(repr(declared).encode())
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
