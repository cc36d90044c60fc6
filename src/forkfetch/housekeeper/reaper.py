"""Ends each record whose job is nowhere, as when someone deletes a queue by hand."""

import math
import time
from collections.abc import Iterable, Iterator

from forkfetch.logs.logger import log
from forkfetch.protocol import places, registry
from forkfetch.protocol.places import Place
from forkfetch.protocol.reaping import Lost, Unseen
from forkfetch.redis import Connection
from forkfetch.system.settings import Settings
from forkfetch.system.shared_state import Outcome, SharedState

_PAUSE_PER_STEP = 19  # In the step's own time, while jobs are ending. They then keep nearly all of Redis.


def _stages(connection: Connection) -> Iterator[Iterable[Place]]:
    """Every place, in the direction of the moves that do not update a record. A job that made any other is spared.

    Sidekiq moves jobs from its sets to the queues, a fetch from a queue to a working list, and the fetch of a suspect
    from one working list to another. A move can make a new place, so each stage is listed after the one before is read.
    """
    keys = connection.keys
    yield [places.of_set(keys, "dead")]
    yield [places.of_set(keys, "schedule"), places.of_set(keys, "retry")]
    yield places.waiting_sets(connection)
    yield places.queues(connection)
    yield places.working_lists(connection)
    yield places.working_lists(connection)


def _steps(connection: Connection, unseen: Unseen) -> Iterator[list[Lost] | None]:
    yield from unseen.list_all()
    for stage in _stages(connection) if unseen.count else ():
        yield from unseen.look_in(stage)
    yield from unseen.reap()


def reap_pass(connection: Connection, began: float, count: int, *, in_redis: bool = False) -> Iterator[list[Lost]]:
    """One pass, with a short call to Redis in each step. It ends no job until it has looked everywhere."""
    opened = connection.times_opened or 1
    for lost in _steps(connection, Unseen(connection, began, count, in_redis=in_redis)):
        yield lost or []
        if connection.times_opened > opened:  # Redis may be back with older data, and jobs where the pass has looked.
            return


class Reaper:
    def __init__(self, settings: Settings, identity: str, shared: SharedState) -> None:
        self.settings = settings
        self.identity = identity
        self.shared = shared
        self.jobs_ended = 0
        self.due_at = math.inf if settings.reaper == "none" else 0.0  # Monotonic.
        self.run_ends: float | None = None
        self.steps: Iterator[list[Lost]] | None = None

    def step(self, connection: Connection) -> None:
        settings = self.settings
        if self.run_ends is None:
            seconds = settings.reaper_interval + settings.reaper_timeout
            began = registry.take_lease(connection, connection.keys.reaper_lease, self.identity, seconds)
            if began is None:
                self.steps = None
                return self._rest()
            self.run_ends, self.due_at = time.monotonic() + settings.reaper_timeout, 0
            in_redis = settings.reaper == "lua"
            self.steps = self.steps or reap_pass(connection, began, settings.reaper_count, in_redis=in_redis)
        steps, self.steps = self.steps, None  # An error ends a pass, and the next step starts another.
        run_ends, self.run_ends = self.run_ends, None
        began_step = time.monotonic()
        lost = next(steps or iter(()), None)
        if lost is None:
            return self._rest()
        self._report(lost)
        self.steps = steps
        if time.monotonic() > run_ends:
            log.debug("The reaper ran out of time, and will carry on in its next run.")
            return self._rest()
        pause = _PAUSE_PER_STEP * (time.monotonic() - began_step) if self._are_jobs_ending() else 0
        self.due_at, self.run_ends = time.monotonic() + pause, run_ends + pause
        return None

    def _are_jobs_ending(self) -> bool:
        before, self.jobs_ended = self.jobs_ended, sum(slot.metrics.total(*Outcome) for slot in self.shared.slots)
        return self.jobs_ended > before

    def _rest(self) -> None:
        self.due_at = time.monotonic() + self.settings.reaper_interval

    def _report(self, lost: list[Lost]) -> None:
        for jid, name, held_lock in lost:
            log.warning("Ended %s jid=%s as cancelled: something other than forkfetch took it from Redis.", name, jid)
            if held_lock:
                self.shared.master_state.reaped_locks += 1
                log.info("Freed the unique lock of %s jid=%s, whose job is gone.", name, jid)
