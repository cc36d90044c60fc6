"""Notes which schedules a deploy has taken out of the code, so that one which comes back is owed no tick."""

import time
from collections.abc import Collection

from forkfetch.api.registry import JobRegistry
from forkfetch.producer import scheduling
from forkfetch.protocol import schedules, stats
from forkfetch.protocol.schedules import StoredSchedule
from forkfetch.redis import Connection


class Retirements:
    """It looks at the schedules whenever a master has come or gone. The code of those that remain has the last word."""

    def __init__(self, registry: JobRegistry, queues: Collection[str], identity: str, pause: float) -> None:
        self._jobs, self._queues, self._identity, self._pause = registry.jobs, queues, identity, pause
        self._declared = set(scheduling.declared_ids(registry).values())
        self._masters: list[str] | None = None
        self.due_at = 0.0  # Monotonic.

    def step(self, connection: Connection) -> None:
        masters = sorted(each.decode() for each in connection.call("HKEYS", connection.keys.registry))
        if masters != self._masters:
            self._review(connection, masters, has_just_started=self._masters is None)
        self._masters, self.due_at = masters, time.monotonic() + self._pause

    def _review(self, connection: Connection, masters: list[str], *, has_just_started: bool) -> None:
        records = schedules.in_code(connection)
        declared = dict(zip(masters, stats.declared_crons(connection, masters), strict=True)) if records else {}
        for record in records:
            if record.id in self._declared:
                # The deploy was rolled back. A master that has just started settles this as it declares the schedule.
                if record.is_retired and self._identity in record.kept_by and record.retired_by not in masters:
                    schedules.reinstate(connection, record.id)
            elif self._is_of_this_app(record) and not record.is_retired:
                kept_by = [master for master, ids in declared.items() if record.id in ids]
                if has_just_started or not kept_by:
                    schedules.retire(connection, record.id, self._identity, kept_by)

    def _is_of_this_app(self, record: StoredSchedule) -> bool:
        """A schedule may have left the code together with its job and its queue, and then the other jobs tell."""
        if record.name in self._jobs or record.job.options.queue in self._queues:
            return True
        return 2 * sum(name in self._jobs for name in record.other_jobs) > len(record.other_jobs)
