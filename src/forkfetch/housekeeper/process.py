"""The housekeeper's loop. Each duty takes one short step in a round, so none keeps another waiting."""

import sys
import time
from collections.abc import Callable
from functools import partial

from forkfetch.housekeeper import scheduler
from forkfetch.housekeeper.cancels import Cancels
from forkfetch.housekeeper.key_types import KeyTypes
from forkfetch.housekeeper.limit_changes import LimitChanges
from forkfetch.housekeeper.reaper import Reaper
from forkfetch.housekeeper.retirements import Retirements
from forkfetch.housekeeper.schedules import Schedules
from forkfetch.logs import output
from forkfetch.protocol import batches, limits, policy, schedule
from forkfetch.redis import Connection
from forkfetch.redis.errors import Unavailable
from forkfetch.system import loader, portable
from forkfetch.system.duties import Duties
from forkfetch.system.process_context import ProcessContext

LONGEST_NAP = 0.75  # A job that becomes due is noticed within this.
NAP_WHILE_BUSY = 0.25  # And one that is cancelled as it runs within this.

Duty = Callable[[Connection], None]


class Housekeeper:
    def __init__(self, context: ProcessContext) -> None:
        app = loader.load_in_child(context)
        output.never_wait(context.settings.beat)
        portable.die_with(context.master_pid)
        self.master_state = context.shared.master_state
        self.connection = Connection(context.address, timeout=context.settings.redis_patience)
        self.promote = partial(scheduler.promote, largest=context.largest_stored)
        self.max_dead = app._registry.max_dead or sys.maxsize
        self.schedules = Schedules(app._client)
        retirements = Retirements(app._registry, context.queues.names, context.identity, context.settings.beat)
        self.chores: dict[str, Reaper | LimitChanges | KeyTypes | Retirements] = {
            "retiring the schedules that are gone from the code": retirements,
            "reaping lost jobs": Reaper(context.settings, context.identity, context.shared),
            "following changes of limits": LimitChanges(app._registry, context.settings.heartbeat_ttl),
            "checking the keys": KeyTypes(context.queues.names),
        }
        self.slots, self.cancels = context.shared.slots, Cancels(context)
        self.duties = Duties(context.shared.failing_in_housekeeper)
        self.quiet_rounds = 0

    def run(self) -> None:
        output.show_state("running")
        while True:
            self.master_state.housekeeper_pulse = time.monotonic()
            try:
                wake_at = self.duties.attempt("seeing what is due", self._run_round)
            except Unavailable:  # The master reports outages.
                wake_at = time.monotonic() + LONGEST_NAP / 3
            wake_at = min(wake_at, self.duties.attempt("writing the log", output.write_some))
            time.sleep(min(max(wake_at - time.monotonic(), 0), LONGEST_NAP))

    def _run_round(self) -> float:
        """Do a step of whatever is due, and say when to wake."""
        next_due = schedule.next_due(self.connection, 2 * LONGEST_NAP)
        now, local = next_due.now, time.monotonic()
        if next_due.is_cancelling:
            self._attempt("stopping cancelled jobs", self.cancels.step)
        if self.master_state.stopping:  # It stays only for the jobs that are still running.
            return local + NAP_WHILE_BUSY
        trim_dead = partial(scheduler.trim_dead, cap=self.max_dead)
        duties: list[tuple[str, float, Duty]] = [
            ("moving scheduled jobs", next_due.schedule_due - now, partial(self.promote, name="schedule")),
            ("moving retries", next_due.retry_due - now, partial(self.promote, name="retry")),
            ("waking jobs that wait on limits", next_due.limits_due - now, limits.wake_due),
            ("releasing or cancelling the members of batches", next_due.batches_due - now, batches.advance_due),
            ("trimming the dead set", 0 if next_due.dead > self.max_dead else LONGEST_NAP, trim_dead),
            *self.schedules.duties(now, next_due.schedules_due),
        ]
        # Jobs that have just moved often lead to more that are soon due: a quick retry, a rate's next opening.
        self.quiet_rounds = 0 if min(wait for _, wait, _ in duties[:4]) <= 0 else self.quiet_rounds + 1
        duties += [(name, chore.due_at - local, chore.step) for name, chore in self.chores.items()]
        due = [local + wait if wait > 0 else self._attempt(name, duty) for name, wait, duty in duties]
        longest = NAP_WHILE_BUSY if any(slot.table.running for slot in self.slots) else LONGEST_NAP
        nap = policy.doubling(self.quiet_rounds, first=0.05, most=longest)
        return min(local + (nap or longest), *due)

    def _attempt(self, name: str, duty: Duty) -> float:
        """Returns when to run the next round: at once, unless it failed."""

        def step() -> float:
            duty(self.connection)
            return 0

        self.master_state.housekeeper_pulse = time.monotonic()
        return self.duties.attempt(name, step)
