"""A job's wait for a batch or for another job, which must not be waiting for that job in turn."""

import contextlib

from forkfetch.api import running
from forkfetch.producer.client import Client
from forkfetch.protocol import waits
from forkfetch.redis.errors import StoreError


class Wait:
    """Nothing can wait for a job that has no record, so such a job, like any other caller, notes nothing."""

    def __init__(self, client: Client, target: str) -> None:
        run = running.find_run()
        self._client, self._target = client, target
        self._jid = run.job.jid if run is not None and run.token and not run.is_over else None
        self.is_noted = False

    @property
    def needs_noting(self) -> bool:
        return self._jid is not None and not self.is_noted

    def note(self) -> bool:
        """True if the target is waiting for this job."""
        if self._jid is None:
            return False
        is_circle = self._client.pool.use(waits.note, self._jid, self._target)
        self.is_noted = True
        return is_circle

    def close(self) -> None:
        if self._jid is not None and self.is_noted:
            with contextlib.suppress(StoreError):  # The note counts only for this run, and lapses.
                self._client.pool.use(waits.forget, self._jid, self._target)
