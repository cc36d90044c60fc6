"""The housekeeper's loop. Each duty takes one short step a turn, so none keeps another waiting."""

import time
from collections.abc import Callable
from functools import partial

from forkfetch.housekeeper import scheduler
from forkfetch.housekeeper.cron import Cron
from forkfetch.housekeeper.limit_changes import LimitChanges
from forkfetch.housekeeper.reaper import Reaper
from forkfetch.runtime import loader, policy, system
from forkfetch.runtime.logs import log
from forkfetch.runtime.output import show_state
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.store import limits, schedule
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import StoreError, Unavailable

LONGEST_NAP = 0.75  # A job that becomes due is noticed within this.


class Housekeeper:
    def __init__(self, context: ProcessContext) -> None:
        app = loader.load_in_child(context)
        system.die_with(context.master_pid)
        self.master_state = context.shared.master_state
        self.connection = Connection(context.address, timeout=context.settings.redis_patience)
        self.max_dead = app._registry.max_dead
        self.crons = [Cron(app._client, app._registry.jobs[name], tab) for name, tab in app._registry.crons.items()]
        self.chores: list[Reaper | LimitChanges] = [
            Reaper(context.settings, context.identity, self.master_state),
            LimitChanges(app._registry, context.settings.heartbeat_ttl),
        ]
        self.quiet_turns = 0
        self.complaints: set[str] = set()

    def run(self) -> None:
        show_state("running")
        while True:
            self.master_state.housekeeper_pulse = time.monotonic()
            try:
                nap = self._turn()
            except StoreError as error:
                self._complain(error)
                nap = LONGEST_NAP / 3
            time.sleep(nap)

    def _turn(self) -> float:
        """Do a step of whatever is due, and say how long to sleep."""
        next_due = schedule.next_due(self.connection)
        now, local = next_due.now, time.monotonic()
        duties: list[tuple[float, Callable[[Connection], None]]] = [
            (next_due.schedule_due - now, partial(scheduler.promote, name="schedule")),
            (next_due.retry_due - now, partial(scheduler.promote, name="retry")),
            (next_due.limits_due - now, limits.wake_due),
            (0 if next_due.dead > self.max_dead else LONGEST_NAP, partial(scheduler.trim_dead, cap=self.max_dead)),
            *((cron.due_at - now, partial(cron.fire, now=now)) for cron in self.crons),
        ]
        # Jobs that have just moved often lead to more that are soon due: a quick retry, a rate's next opening.
        self.quiet_turns = 0 if min(wait for wait, _ in duties[:3]) <= 0 else self.quiet_turns + 1
        duties += [(chore.due_at - local, chore.step) for chore in self.chores]
        waits = [wait if wait > 0 else self._attempt(duty) for wait, duty in duties]
        nap = policy.doubling(self.quiet_turns, first=0.05, most=LONGEST_NAP)
        return max(min(nap or LONGEST_NAP, *waits) - (time.monotonic() - local), 0)

    def _attempt(self, duty: Callable[[Connection], None]) -> float:
        """Returns the wait before the next turn. A duty that Redis refuses must not stop the others."""
        self.master_state.housekeeper_pulse = time.monotonic()
        try:
            duty(self.connection)
        except Unavailable:
            raise
        except StoreError as error:
            self._complain(error)
            return LONGEST_NAP
        return 0

    def _complain(self, error: StoreError) -> None:
        if not isinstance(error, Unavailable) and str(error) not in self.complaints:  # The master reports outages.
            self.complaints.add(str(error))
            log.warning("Redis refuses the housekeeper, which will keep trying: %s", error)
