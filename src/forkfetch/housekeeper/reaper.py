"""Frees unique locks whose jobs are gone, as when someone deletes a queue by hand."""

import math
import time
from collections.abc import Iterator
from itertools import chain

from forkfetch.runtime.logs import log
from forkfetch.runtime.settings import Settings
from forkfetch.runtime.shared_state import MasterState
from forkfetch.store import locks, places
from forkfetch.store.connection import Connection

LONGEST_BLOCK = 1.0  # The lua reaper stops short of making masters think that Redis is away.


def reap_pass(connection: Connection, began: float, count: int) -> Iterator[locks.Freed]:
    """One pass, with a short call to Redis in each step. It frees nothing until it has looked everywhere.

    Jobs move meanwhile. Only a fetch does so without stamping the lock, and a fetch goes the way that this looks.
    """
    unseen: set[bytes] = set()
    lapsed: list[bytes] = []
    for digests in places.members(connection, connection.keys.locks, count):
        unseen.update(digests)
        lapsed += locks.expired(connection, digests)
        yield []
    if unseen:
        for place in chain(places.pending(connection), places.working_lists(connection)):
            for digests in locks.live_digests(connection, place, count):
                unseen.difference_update(digests)
                yield []
    doomed = [*unseen.union(lapsed)]
    for first in range(0, len(doomed), count):
        yield locks.reap(connection, began, doomed[first : first + count])


class Reaper:
    def __init__(self, settings: Settings, identity: str, master_state: MasterState) -> None:
        self.settings = settings
        self.identity = identity
        self.master_state = master_state
        self.due_at = math.inf if settings.reaper == "none" else 0.0  # Monotonic.
        self.run_ends: float | None = None
        self.steps: Iterator[locks.Freed] | None = None

    def step(self, connection: Connection) -> None:
        settings = self.settings
        if self.run_ends is None:
            began = locks.take_lease(connection, self.identity, settings.reaper_interval + settings.reaper_timeout)
            if began is None:
                self.steps = None
                return self._rest()
            if settings.reaper == "lua":
                self._rest()
                return self._reap_at_once(connection)
            self.run_ends = time.monotonic() + settings.reaper_timeout
            self.steps = self.steps or reap_pass(connection, began, settings.reaper_count)
        steps, self.steps = self.steps, None  # An error ends a pass, and the next step starts another.
        run_ends, self.run_ends = self.run_ends, None
        freed = next(steps or iter(()), None)
        if freed is None:
            return self._rest()
        self._report(freed)
        self.steps = steps
        if time.monotonic() > run_ends:
            log.debug("The reaper ran out of time, and will carry on in its next run.")
            return self._rest()
        self.run_ends = run_ends
        return None

    def _rest(self) -> None:
        self.due_at = time.monotonic() + self.settings.reaper_interval

    def _reap_at_once(self, connection: Connection) -> None:
        allowed = min(self.settings.reaper_timeout, LONGEST_BLOCK)
        freed = locks.reap_at_once(connection, self.settings.reaper_count, allowed)
        if freed is None:
            log.warning(
                "The lua reaper could not read every job in %g s and freed nothing. Use --reaper python.", allowed
            )
        self._report(freed or [])

    def _report(self, freed: locks.Freed) -> None:
        self.master_state.reaped_locks += len(freed)
        for jid, name in freed:
            log.info("Freed the unique lock of %s jid=%s, whose job is gone.", name, jid)
