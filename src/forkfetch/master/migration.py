"""Migrating the data of an earlier release, before this master registers or starts any worker."""

import time

from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.moving_child import MovingChild, Task
from forkfetch.master.recovery import Recovery
from forkfetch.protocol import server
from forkfetch.protocol.migration import steps
from forkfetch.redis import Connection
from forkfetch.system import loader
from forkfetch.system.process_context import ProcessContext

_PAUSE = 0.25


def _is_needed(connection: Connection) -> bool:
    try:
        server.check_format(connection)
    except server.NotMigrated:
        return True
    return False


class Migration:
    """A child does the work, since jobs may be of any size. The jobs of dead masters are recovered afterwards."""

    def __init__(self, context: ProcessContext, forker: Forker, recovery: Recovery) -> None:
        self.context = context
        self.recovery = recovery
        self.child = MovingChild("migration", context, forker)
        self.task = Task(lambda connection, _: self._migrate(connection), needs_child=True)
        self.due_at = 0.0
        self.last_said = ""

    def is_done(self, connection: Connection) -> bool:
        """Call this until it is, by `due_at` each time."""
        self.due_at = time.monotonic() + _PAUSE
        if self.child.task is not None:
            return False
        if not _is_needed(connection):
            return True
        living = self.recovery.fence_the_dead(connection)
        if not _is_needed(connection):  # Another master has just finished, and may be among the living.
            return True
        if living:
            self._say(
                f"Waiting to migrate the data until these masters of an earlier release stop: {', '.join(living)}"
            )
            return False
        if self.task.count is None:
            self.child.carry_out(self.task, connection)
        else:  # The last child had to wait, and the next one starts after the pause.
            self._say("Waiting for another master to migrate the data.")
            self.task.count = None
        return False

    def _migrate(self, connection: Connection) -> bool:
        jobs = loader.load_in_child(self.context)._registry.jobs
        return steps.migrate(connection, self.context.identity, self.context.settings.heartbeat_ttl / 2, jobs)

    def _say(self, news: str) -> None:
        if news != self.last_said:
            self.last_said = news
            log.warning("%s", news)
