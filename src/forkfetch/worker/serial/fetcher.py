"""A worker's side of the exchange: what it still has to tell Redis, and what it does when Redis does not answer."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from random import Random
from typing import Protocol, TypeVar

from forkfetch.protocol import exchange, moves, policy
from forkfetch.protocol.exchange import Exchange, Reply, Request
from forkfetch.protocol.limits import JobNeeds, Limit, Start, Verdict
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.protocol.places import Place
from forkfetch.protocol.queue_watch import QueueWatch, wait_for_job
from forkfetch.protocol.session_cleanup import SessionCleanup, Snapshot
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, StoreError, Unavailable
from forkfetch.redis.pool import Pool
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.backoff import Backoff

T = TypeVar("T")

_MOST_ENDINGS = 100  # Those of one fetch come back together, and Redis makes them without a break.


class Holder(Protocol):
    """What holds a run's job, and speaks to Redis for it. Fetcher has the details."""

    done: list[bytes]
    endings: list[Move]
    unused_rates: list[str] | None

    @property
    def place(self) -> Place: ...
    @property
    def last_reply(self) -> Reply: ...
    @property
    def admitted(self) -> frozenset[int]: ...
    def admit(self, start: Start, text: bytes) -> Verdict | Limit: ...
    def move(self, move: Move) -> Answer: ...


class Fetcher:
    """An exchange in doubt is sent again, so a session outlasts its connection.

    It ends when its master is taken for dead, or Redis forgets or fails part way through an exchange. Its lists are
    then emptied by the progress table, as those of a dead worker are, and a new one is opened.
    """

    def __init__(
        self,
        context: ProcessContext,
        slot: WorkerSlot,
        pool: Pool,
        known: list[JobNeeds],
        limits: PayloadLimits,
        fetched_from: str,
    ) -> None:
        self.queue = context.queues.names[0]  # Of the last fetch.
        self.has_session = False
        self.span_ns = policy.fetch_span_ns(0)
        self.last_reply = Reply()
        self.admitted: frozenset[int] = frozenset()  # The positions of the jobs that the last fetch admitted.
        # What the next exchange carries. The successes that need only be removed, and the others:
        self.done: list[bytes] = []
        self.endings: list[Move] = []
        # The rates that gave the last fetch's first job a start, until that job is sure to be called:
        self.unused_rates: list[str] | None = None

        self._context = context
        self._slot = slot
        self._pool = pool
        self._connection = Connection(context.address, timeout=max(context.settings.redis_patience, 3))
        self._queues = [name.encode() for name in context.queues.names]
        self._order = list(range(len(self._queues)))  # In which the last fetch tried them.
        self._position = 0
        self._random = Random()
        self._script = exchange.script_for(known, limits, fetched_from)
        self._reader = ListReader(limits.largest_stored)
        self._knows_needs = bool(known)
        self._needed_admission = False  # Some job of the last fetch did.
        self._session: Session | None = None
        self._number = self._fetch_number = 0
        self._unanswered_fetch: Exchange | None = None
        self._in_doubt = False  # The last exchange was tried without an answer.
        self._backoff = Backoff(slot.state)
        self._quickest_trip_ns = sys.maxsize  # Load and large fetches only add to the others.
        self._trips_to_time = 32  # Before that is believed, since a start-up is slow.

    @property
    def place(self) -> Place:
        """The working list of the last fetch."""
        assert self._session is not None
        return self._session.places[self._position]

    def fetch(self, most: int) -> list[bytes] | None:
        """None, after a pause, if Redis could not be asked."""
        try:
            if not self.has_session:
                self._open_session()
            if self._unanswered_fetch is None:
                self._unanswered_fetch = self._next_fetch(most)
                answered = self._send_timed(self._unanswered_fetch)
            else:
                answered = self._send(self._unanswered_fetch)
            if answered is None:
                raise Unavailable("this worker's session is over")
        except StoreError as error:
            self._backoff.pause(error)
            return None
        reply, jobs = answered
        self._position = self._order[reply.turn]
        self.queue, self.admitted = self._context.queues.names[self._position], reply.admitted
        self._unanswered_fetch, self._needed_admission, self._fetch_number = None, bool(reply.admitted), self._number
        if reply.granted:
            self.unused_rates = [limit.id for limit in reply.granted if limit.per] or None
        if (distinct := self._slot.table.fill(jobs, self._number, self._position)) < len(jobs):
            return self.fetch(distinct)  # A move names its job by its bytes, so one that is repeated would take a twin.
        if not self._slot.state.can_fetch:
            self._backoff.reset()
        return jobs

    def wait_for_job(self, position: int, called_off_by: int) -> None:
        """Leave the next fetch with Redis until that queue has a job. It is an exchange in doubt, should this fail."""
        if self.has_session:
            queue = self._context.queues.names[position]
            watch = QueueWatch(self._connection, wait_for_job(self._connection.keys, queue))
            self._unanswered_fetch = self._next_fetch(1)
            self._unanswered_fetch.send_behind(watch, self._script, called_off_by)

    def admit(self, start: Start, text: bytes) -> Verdict | Limit:
        """Trade the permits held for those of `start`. Returns the limit that is full, if one is.

        Raises Refused if Redis met an error on this job's keys, which is then the job's failure.
        """
        self._needed_admission = True
        self._knows_needs |= start.record_ttl == 0  # A fetch can tell such a job by its payload.
        reply = self._exchange_until_answered(self._next_exchange(admit=start, in_hand=text))
        if reply is not None and reply.failure:
            raise Refused(f"Redis could not admit it: {self._script.locate(reply.failure)}")
        if reply is None or reply.verdict is None:
            return "gone"
        return start.limits[reply.verdict] if isinstance(reply.verdict, int) else reply.verdict

    def move(self, move: Move) -> Answer:
        """Store the outcome of the job in hand, which is held for as long as that takes."""
        reply = self._exchange_until_answered(self._next_exchange(move=move))
        if reply is None or reply.first_move is None:
            return self.retry_until_confirmed(lambda: self._move_without_session(move))
        return reply.first_move

    def acknowledge_finished(self) -> None:
        """Free the locks and store the results of the jobs done, ahead of the exchange. Any thread may call it."""
        session, fetch_number = self._session, self._fetch_number  # First, so that they are no newer than the endings.
        if session is not None and (endings := self.endings[:]):
            answers = self._pool.use(moves.apply, endings, session.still_at(fetch_number), list_in_use=True)
            for ending, answer in zip(endings, answers, strict=True):
                if answer is Answer.MOVED:
                    with contextlib.suppress(ValueError):
                        self.endings.remove(ending)

    def retry_until_confirmed(self, action: Callable[[], T]) -> T:
        while True:
            try:
                return action()
            except StoreError as error:
                self._backoff.pause(error)

    def check_after_sleep(self) -> None:
        if self._connection.is_closed_by_peer():
            self._connection.close()

    def end_session(self) -> None:
        if self._session is not None:
            SessionCleanup(self._session, Snapshot.of(self._slot.table)).carry_out(self._connection, self._reader)
            self._slot.table.forget_fetch()
            self._session = self._unanswered_fetch = None
            self.has_session, self.last_reply, self.done, self.endings, self.unused_rates = False, Reply(), [], [], None

    def _open_session(self) -> None:
        self.end_session()
        self._connection.connect()
        self._slot.state.session += 1
        self._session = self._context.session(self._slot.serial)
        if not self._session.open(self._connection, self._number):
            raise Unavailable("this master is not registered")
        self.has_session = True

    def _next_fetch(self, most: int) -> Exchange:
        order = self._queues
        if weights := self._context.queues.weights:
            self._order = policy.weighted_order(weights, self._random)
            order = [order[position] for position in self._order]
        # Looking at each job's name would slow a stream of very short plain ones.
        admits = self._knows_needs and (most == 1 or self._needed_admission)
        if self._needed_admission and (self.endings or not self.done):
            most = min(most, _MOST_ENDINGS)
        return self._next_exchange(most=most, order=order, fetch_admits=admits)

    def _next_exchange(
        self,
        *,
        move: Move | None = None,
        admit: Start | None = None,
        in_hand: bytes = b"",
        most: int = 0,
        order: Sequence[bytes] = (),
        fetch_admits: bool = False,
    ) -> Exchange:
        """Should it never be answered, the progress table still has every success that it carries."""
        assert self._session is not None
        ready, queue = [move, *self.endings] if move else self.endings[:], self._queues[self._position]
        done = None if self.done and len(self.done) == self._slot.table.count else self.done
        request = Request(self.last_reply.has_permits, self.unused_rates, None, admit)
        self.done, self.endings, self.unused_rates, self._in_doubt = [], [], None, False
        self._number += 1
        return Exchange(self._session, self._number, queue, request, ready, done, in_hand, most, order, fetch_admits)

    def _send(self, sent: Exchange) -> tuple[Reply, list[bytes]] | None:
        """None once the session is over."""
        try:
            answered = sent.send(self._connection, self._script) if self.has_session else None
        except StoreError as error:
            self._in_doubt = True
            if isinstance(error, Refused) and not isinstance(error, Unavailable):
                self.has_session = False  # The script may have stopped half way, and cannot be repeated.
            raise
        if answered is None:
            self.has_session = False
        else:
            self.last_reply = answered[0]
        return answered

    def _send_timed(self, sent: Exchange) -> tuple[Reply, list[bytes]] | None:
        began = time.monotonic_ns()
        answered = self._send(sent)
        trip_ns = time.monotonic_ns() - began
        if trip_ns < self._quickest_trip_ns or self._trips_to_time:
            self._quickest_trip_ns = min(trip_ns, self._quickest_trip_ns)
            self._trips_to_time = max(self._trips_to_time - 1, 0)
            self.span_ns = policy.fetch_span_ns(0 if self._trips_to_time else self._quickest_trip_ns)
        return answered

    def _exchange_until_answered(self, sent: Exchange) -> Reply | None:
        answered = self.retry_until_confirmed(lambda: self._send(sent))
        return None if answered is None else answered[0]

    def _move_without_session(self, move: Move) -> Answer:
        was_in_doubt, self._in_doubt = self._in_doubt, True
        [answer] = moves.apply(self._connection, [move])
        if answer is not Answer.GONE:
            return answer
        if not was_in_doubt:
            return Answer.GONE
        return Answer.MOVED if moves.has_arrived(self._connection, move) else Answer.IN_DOUBT
