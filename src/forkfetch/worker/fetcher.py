"""A worker's line to Redis: its connection, and the session that lasts as long as that does."""

import time
from collections.abc import Callable
from random import Random
from typing import Concatenate, ParamSpec, TypeVar

from forkfetch._fast import Loop
from forkfetch.encoding.payloads import Payload
from forkfetch.runtime import policy
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import Crew
from forkfetch.runtime.session_cleanup import Settlement, Snapshot
from forkfetch.runtime.shared_state import Seat
from forkfetch.store import moves
from forkfetch.store.connection.connection import WIRE_ERRORS, Away, Link, Refused, StoreError
from forkfetch.store.moves import Move, Place
from forkfetch.store.sessions import Session

P = ParamSpec("P")
T = TypeVar("T")


class Line:
    """After any error the session is settled and a new one opened.

    That finds a job whose reply was lost, and voids any request that is still on its way.
    """

    loop: Loop  # Set once it is built, which takes this line.

    def __init__(self, crew: Crew, seat: Seat) -> None:
        self.crew = crew
        self.seat = seat
        self.link = Link(crew.address, timeout=max(crew.settings.redis_patience, 3))
        self.under_sentinel = bool(crew.address.sentinels)
        self.session: Session | None = None
        self.trusted = False
        self.failures = 0
        self.last_complaint = ""
        self.unlocks: list[bytes | str] = []
        self.random = Random()
        self.strict_order = tuple(b"%d" % position for position in range(len(crew.queues.names)))

    @property
    def place(self) -> Place:
        """The working list of the current batch."""
        assert self.session is not None
        return self.session.places[self.seat.table.queue]

    def fetch(self, most: int) -> int | None:
        """The size of the next batch; None, after a pause, if Redis could not be asked."""
        try:
            if not self.trusted:
                self._open_session()
            elif self.under_sentinel:
                self.link.heed_sentinel()
            assert self.session is not None and self.link.wire is not None
            weights = self.crew.queues.weights
            order = policy.weighted_order(weights, self.random) if weights else self.strict_order
            command = (*self.session.fetch_command, *order, len(self.unlocks) // 3 or b"0", *self.unlocks)
            self.unlocks.clear()
            try:
                count = self.loop.fetch(self.link.wire, command, most)
            except WIRE_ERRORS as error:
                raise self.link.failed(error) from None
            if count is None:
                raise Away("this master was taken for dead")
        except StoreError as error:
            self._back_off(error)
            return None
        if self.failures or not self.seat.state.can_fetch:
            self.failures, self.last_complaint, self.seat.state.can_fetch = 0, "", True
        return count

    def insist(self, action: Callable[Concatenate[Link, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Repeat a call until Redis confirms it. A finished job's outcome is held for as long as that takes."""
        while True:
            try:
                return action(self.link, *args, **kwargs)
            except StoreError as error:
                self.loop.abandoned = True
                self._back_off(error)

    def move(self, move: Move) -> None:
        self.insist(self._move_unless_in_doubt, move)

    def _move_unless_in_doubt(self, link: Link, move: Move) -> None:
        """Repeating a move would take a second job with the very same bytes. Settling counts them instead."""
        try:
            moves.apply(link, [move])
        except StoreError as error:
            digests = [digest for digest, _ in self.seat.table.entries()]
            if isinstance(error, Refused) or digests.count(hash(move[1])) < 2:
                raise
            self.loop.abandoned = True
            self._back_off(error)

    def unlock_with_acknowledgement(self, job: Payload) -> None:
        if (lock := job.lock) and lock.ends_with_job:
            self.unlocks += job.text, lock.digest, job.jid

    def check_after_sleep(self) -> None:
        if self.link.is_closed_by_peer():
            self.link.close()
            self.trusted = False

    def settle(self) -> None:
        if self.session is not None:
            Settlement(self.session, Snapshot.of(self.seat.table)).carry_out(self.link)
            self.session = None
            self.seat.table.forget_batch()
            self.loop.forget_done()
            self.unlocks.clear()

    def _open_session(self) -> None:
        self.settle()
        self.link.connect()
        self.seat.state.session += 1
        self.session = self.crew.session(self.seat.serial)
        if not self.session.open(self.link, self.seat.table.batch):
            raise Away("this master is not registered")
        self.trusted = True

    def _back_off(self, error: StoreError) -> None:
        self.trusted = self.seat.state.can_fetch = False
        # The master reports an outage, once. Only what it would not notice is reported here.
        if not isinstance(error, Away) and not str(error).startswith("NOSCRIPT") and str(error) != self.last_complaint:
            self.last_complaint = str(error)
            log.warning("Redis refuses this worker, which will keep trying: %s", error)
        time.sleep(policy.doubling(self.failures, first=0.02, most=0.5))
        self.failures += 1
