"""Frees the unique locks and ends the records of jobs that are gone, as when someone deletes a queue by hand."""

import math
import time
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from forkfetch.logs.logger import log
from forkfetch.protocol import places, reaping, registry, scans, stats
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection
from forkfetch.system.settings import Settings
from forkfetch.system.shared_state import MasterState

LONGEST_BLOCK = 1.0  # The lua reaper stops short of making masters think that Redis is away.


class Reaped(NamedTuple):
    locks: reaping.Freed = []  # noqa: RUF012
    jobs: reaping.Freed = []  # noqa: RUF012


def _everywhere(connection: Connection, *, with_dead: bool) -> Iterator[Place]:
    """Sidekiq may move a job on from the dead set, and a suspect is fetched from one working list to another."""
    if with_dead:
        yield places.of_set(connection.keys, "dead")
    for some in (places.pending, places.working_lists, places.working_lists):
        yield from some(connection)


def reap_pass(
    connection: Connection, began: float, count: int, *, of_locks: bool = True, of_index: bool = True
) -> Iterator[Reaped]:
    """One pass, with a short call to Redis in each step. It changes nothing until it has looked everywhere.

    Jobs move meanwhile. Only a fetch does so without leaving a stamp, and a fetch goes the way that this looks.
    """
    keys, locks, jobs = connection.keys, set[bytes](), set[bytes]()
    lapsed: list[bytes] = []
    buried: set[bytes] = set()  # An older master may have put them there without telling their batches.
    opened = connection.times_opened or 1
    for digests in scans.members(connection, keys.locks, count) if of_locks else ():
        locks.update(digests)
        lapsed += reaping.expired(connection, digests)
        yield Reaped()
    marked = (scans.members(connection, key, count) for key in (keys.checkpoints, keys.withdrawn))
    for jids in chain(reaping.indexed_jobs(connection, count) if of_index else (), *marked):
        jobs.update(jids)
        yield Reaped()
    for place in _everywhere(connection, with_dead=bool(jobs)) if locks or jobs else ():
        for digests, seen in reaping.live_ids(connection, place, count, wants_jids=bool(jobs)):
            if place.kind == "dead":
                buried.update(jobs.intersection(seen))
            else:
                locks.difference_update(digests)
                jobs.difference_update(seen)
            yield Reaped()
    if connection.times_opened > opened:  # Redis may be back with older data, and jobs where this has looked.
        return
    doomed = [*locks.union(lapsed)]
    for first in range(0, len(doomed), count):
        yield Reaped(locks=reaping.reap_locks(connection, began, doomed[first : first + count]))
    for unseen, are_buried in ((jobs - buried, False), (jobs & buried, True)):
        for ended in reaping.reap_jobs(connection, began, [*unseen], are_buried=are_buried):
            yield Reaped(jobs=ended)


class Reaper:
    def __init__(self, settings: Settings, identity: str, master_state: MasterState) -> None:
        self.settings = settings
        self.identity = identity
        self.master_state = master_state
        self.due_at = math.inf if settings.reaper == "none" else 0.0  # Monotonic.
        self.is_first = True
        self.run_ends: float | None = None
        self.steps: Iterator[Reaped] | None = None

    def step(self, connection: Connection) -> None:
        settings = self.settings
        if self.run_ends is None:
            seconds = settings.reaper_interval + settings.reaper_timeout
            began = registry.take_lease(connection, connection.keys.reaper_lease, self.identity, seconds)
            if began is None:
                self.steps = None
                return self._rest()
            if settings.reaper == "lua":
                self._rest()
                self._reap_at_once(connection)
            self.run_ends = time.monotonic() + settings.reaper_timeout
            self.due_at, of_locks = 0, settings.reaper != "lua"
            # With no batch that could be waiting for it, reading the index would only slow the backlog at a start.
            of_index, self.is_first = not self.is_first or stats.stored_format(connection) > 1, False
            count = settings.reaper_count
            self.steps = self.steps or reap_pass(connection, began, count, of_locks=of_locks, of_index=of_index)
        steps, self.steps = self.steps, None  # An error ends a pass, and the next step starts another.
        run_ends, self.run_ends = self.run_ends, None
        reaped = next(steps or iter(()), None)
        if reaped is None:
            return self._rest()
        self._report(reaped)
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
        freed = reaping.reap_at_once(connection, self.settings.reaper_count, allowed)
        if freed is None:
            log.warning(
                "The lua reaper could not read every job in %g s and freed nothing. Use --reaper python.", allowed
            )
        self._report(Reaped(locks=freed or []))

    def _report(self, reaped: Reaped) -> None:
        self.master_state.reaped_locks += len(reaped.locks)
        for jid, name in reaped.jobs:
            log.warning("Ended %s jid=%s as cancelled: something other than forkfetch took it from Redis.", name, jid)
        for jid, name in reaped.locks:
            log.info("Freed the unique lock of %s jid=%s, whose job is gone.", name, jid)
