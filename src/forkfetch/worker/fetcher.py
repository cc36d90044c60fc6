"""A worker's line to Redis: its connection, and the session that lasts as long as that does."""

import time
from collections.abc import Callable
from random import Random
from typing import Concatenate, ParamSpec, TypeVar

from forkfetch._fast import Loop
from forkfetch.encoding.payloads import Payload
from forkfetch.runtime import policy
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.session_cleanup import SessionCleanup, Snapshot
from forkfetch.runtime.shared_state import WorkerSlot
from forkfetch.store import moves
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import SOCKET_ERRORS, Refused, StoreError, Unavailable
from forkfetch.store.moves import Move
from forkfetch.store.places import Place
from forkfetch.store.sessions import Session

P = ParamSpec("P")
T = TypeVar("T")


class Fetcher:
    """After any error the session is settled and a new one opened.

    That finds a job whose reply was lost, and voids any request that is still on its way.
    """

    loop: Loop  # Set once it is built, which takes this line.

    def __init__(self, context: ProcessContext, slot: WorkerSlot) -> None:
        self.context = context
        self.slot = slot
        self.connection = Connection(context.address, timeout=max(context.settings.redis_patience, 3))
        self.under_sentinel = bool(context.address.sentinels)
        self.session: Session | None = None
        self.trusted = False
        self.failures = 0
        self.last_complaint = ""
        self.unlocks: list[bytes | str] = []
        self.random = Random()
        self.strict_order = tuple(b"%d" % position for position in range(len(context.queues.names)))

    @property
    def place(self) -> Place:
        """The working list of the current batch."""
        assert self.session is not None
        return self.session.places[self.slot.table.queue]

    def fetch(self, most: int) -> int | None:
        """The size of the next batch; None, after a pause, if Redis could not be asked."""
        try:
            if not self.trusted:
                self._open_session()
            elif self.under_sentinel:
                self.connection.check_for_failover()
            assert self.session is not None and self.connection.resp is not None
            weights = self.context.queues.weights
            order = policy.weighted_order(weights, self.random) if weights else self.strict_order
            command = (*self.session.fetch_command, *order, len(self.unlocks) // 3 or b"0", *self.unlocks)
            self.unlocks.clear()
            try:
                count = self.loop.fetch(self.connection.resp, command, most)
            except SOCKET_ERRORS as error:
                raise self.connection.failed(error) from None
            if count is None:
                raise Unavailable("this master was taken for dead")
        except StoreError as error:
            self._back_off(error)
            return None
        if self.failures or not self.slot.state.can_fetch:
            self.failures, self.last_complaint, self.slot.state.can_fetch = 0, "", True
        return count

    def retry_until_confirmed(
        self, action: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Repeat a call until Redis confirms it. A finished job's outcome is held for as long as that takes."""
        while True:
            try:
                return action(self.connection, *args, **kwargs)
            except StoreError as error:
                self.loop.abandoned = True
                self._back_off(error)

    def move(self, move: Move) -> None:
        self.retry_until_confirmed(self._move_unless_in_doubt, move)

    def _move_unless_in_doubt(self, connection: Connection, move: Move) -> None:
        """Repeating a move would take a second job with the very same bytes. Settling counts them instead."""
        try:
            moves.apply(connection, [move])
        except StoreError as error:
            hashes = [text_hash for text_hash, _ in self.slot.table.entries()]
            if isinstance(error, Refused) or hashes.count(hash(move.text)) < 2:
                raise
            self.loop.abandoned = True
            self._back_off(error)

    def unlock_with_acknowledgement(self, job: Payload) -> None:
        if (lock := job.lock) and lock.ends_with_job:
            self.unlocks += job.text, lock.digest, job.jid

    def check_after_sleep(self) -> None:
        if self.connection.is_closed_by_peer():
            self.connection.close()
            self.trusted = False

    def settle(self) -> None:
        if self.session is not None:
            SessionCleanup(self.session, Snapshot.of(self.slot.table)).carry_out(self.connection)
            self.session = None
            self.slot.table.forget_fetch()
            self.loop.forget_done()
            self.unlocks.clear()

    def _open_session(self) -> None:
        self.settle()
        self.connection.connect()
        self.slot.state.session += 1
        self.session = self.context.session(self.slot.serial)
        if not self.session.open(self.connection, self.slot.table.fetch_number):
            raise Unavailable("this master is not registered")
        self.trusted = True

    def _back_off(self, error: StoreError) -> None:
        self.trusted = self.slot.state.can_fetch = False
        # The master reports an outage, once. Only what it would not notice is reported here.
        if (
            not isinstance(error, Unavailable)
            and not str(error).startswith("NOSCRIPT")
            and str(error) != self.last_complaint
        ):
            self.last_complaint = str(error)
            log.warning("Redis refuses this worker, which will keep trying: %s", error)
        time.sleep(policy.doubling(self.failures, first=0.02, most=0.5))
        self.failures += 1
