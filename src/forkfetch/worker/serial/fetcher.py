"""The driver of a worker that runs one job at a time: what it has yet to tell Redis, and how it waits for it."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from forkfetch.protocol import exchange, moves, policy
from forkfetch.protocol.exchange import (
    ADMITTED_WITH_PERMITS,
    NO_FETCH_YET,
    Ask,
    Exchange,
    Fetch,
    Refund,
    Reply,
    Settled,
    Success,
    fetch_holder,
)
from forkfetch.protocol.header import Limit
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.protocol.places import Place
from forkfetch.protocol.queue_watch import QueueWatch, WaitForInput, wait_for_job
from forkfetch.protocol.session_client import SessionClient
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, StoreError, Unavailable
from forkfetch.redis.pool import Pool
from forkfetch.system._table import Cursor, Mark
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.backoff import Backoff


class Fetcher:
    """Every exchange frees the permits that it holds. Should one never be answered, the table has all its successes."""

    def __init__(
        self, context: ProcessContext, slot: WorkerSlot, pool: Pool, limits: PayloadLimits, fetched_from: str
    ) -> None:
        self.done: list[bytes] = []
        self.succeeded: list[Success] = []
        self.endings: list[Move] = []
        self.has_permits = False
        self.cursor = Cursor(slot.table)
        self.span_ns = policy.fetch_span_ns(0)

        self._context, self._slot, self._pool = context, slot, pool
        self._session = session = context.session(slot.serial)
        self._client = SessionClient(session, exchange.script_for(limits, fetched_from=fetched_from), limits)
        self._connection = Connection(context.address, timeout=max(context.settings.redis_patience, 3))
        self._backoff = Backoff(slot.state)
        self._queues = [name.encode() for name in context.queues.names]
        self._places = [session.place(position) for position in range(len(self._queues))]
        self._no_fetch = Fetch(session.prefix().encode(), (), 0, admits=False)
        self._order = list(range(len(self._queues)))  # In which the last fetch tried the queues.
        self._random = Random()
        self._last_queue, self._fetch_number = NO_FETCH_YET, 0
        self._unanswered_fetch: Exchange | None = None
        self._holder: str | None = None
        self._fetch_holder = ""  # The last that a fetch made.
        self._not_yet_called: bytes | None = None  # The fetch's first job, which may have taken a start from a rate.
        self._expects_headers = False
        self._quickest_trip_ns = sys.maxsize  # Load and large fetches only add to the others.
        self._trips_to_time = 32  # Before that is believed, since a start-up is slow.
        self.place: Place = self._places[0]  # The working list of the last fetch.

    def fetch(self, most: int, sleep: Callable[[float], object]) -> Reply | None:
        """None, after a pause, if Redis could not be asked."""
        try:
            if not self._client.is_open:
                self._open_session()
            if self._unanswered_fetch is None:
                self._unanswered_fetch = self._next_fetch(most)
                reply = self._send_timed(self._unanswered_fetch)
            else:
                reply = self._client.send(self._connection, self._unanswered_fetch)
            if reply is None:
                raise Unavailable("this worker's session is over")
        except StoreError as error:
            self._backoff.pause(error, sleep)
            return None
        if (distinct := self._take_in(reply)) < len(reply.jobs):
            # A move names its job by its bytes, so one that is repeated would take a twin.
            return self.fetch(distinct, sleep)
        if not self._slot.state.can_fetch:
            self._backoff.reset()
        return reply

    def wait_for_job(self, position: int, wait: WaitForInput) -> None:
        """Leave the next fetch with Redis until that queue has a job. It is an exchange in doubt, should this fail."""
        if self._client.is_open:
            queue = self._context.queues.names[position]
            watch = QueueWatch(self._connection, wait_for_job(self._connection.keys, queue))
            self._unanswered_fetch = self._next_fetch(1)
            self._client.send_behind(watch, self._unanswered_fetch, wait)

    def use_fetched_permits(self) -> bool:
        self._not_yet_called = None
        return self._holder == self._fetch_holder

    def keep_result(self, result: bytes) -> bool:
        return self.cursor.keep_result(result)

    def admit(self, needs: Needs, text: bytes) -> Verdict | Limit:
        def ask(_: bool) -> Exchange:
            asks = [(Ask(self.place, str(self._client.number + 1), needs), text)]
            return self._next_exchange(self._no_fetch, asks=asks)

        verdict = self._client.verdict(needs, self._exchange_until_answered(ask).verdicts[0])
        self._expects_headers = True
        if needs.limits and (verdict == "go" or isinstance(verdict, Refused)):
            self._holder, self.has_permits = str(self._client.number), True
        if isinstance(verdict, Refused):
            raise verdict
        return verdict

    def move(self, move: Move) -> Answer:
        def make(is_repeat: bool) -> Exchange:
            move.how.is_repeat = is_repeat
            return self._next_exchange(self._no_fetch, made=[move])

        return self._exchange_until_answered(make).answers[-1]

    def acknowledge_finished(self) -> None:
        """Free the locks and store the results of the jobs done, ahead of the exchange. Any thread may call it."""
        fetch_number, place = self._fetch_number, self.place  # First, so that they are no newer than the successes.
        succeeded = {success[0]: success for success in self.succeeded[:]}
        made = [*(moves.success(place, text, result, None) for text, result, _, _ in succeeded.values()), *self.endings]
        answers = self._pool.use(moves.apply, made, self._session.still_at(fetch_number)) if made else []
        for move in (move for move, answer in zip(made, answers, strict=True) if answer is Answer.MOVED):
            with contextlib.suppress(ValueError):  # An exchange has taken it meanwhile.
                self.succeeded.remove(succeeded[move.text]) if move.text in succeeded else self.endings.remove(move)

    def check_after_sleep(self) -> None:
        self._connection.drop_if_closed_by_peer()

    def end_session(self) -> None:
        self._client.close(self._connection, self._slot.table.jobs())
        self._slot.table.clear()

    def _open_session(self) -> None:
        """The clean-up settles the last fetch by the table, and leaves only the job that is running."""
        table = self._slot.table
        table.reclaim_unstarted(self._fetch_number)
        jobs = table.jobs()
        self._connection.connect()
        self._client.open(self._connection, jobs, [job for job in jobs if job.mark == Mark.RUNNING], ())
        self._forget_unsent()
        self._last_queue, self._unanswered_fetch = NO_FETCH_YET, None

    def _forget_unsent(self) -> None:
        del self.done[:], self.succeeded[:], self.endings[:]
        self._holder, self._not_yet_called, self.has_permits = None, None, False

    def _take_in(self, reply: Reply) -> int:
        """Returns how many of its jobs are distinct."""
        position, number = self._order[reply.source], self._client.number
        self._unanswered_fetch, self._expects_headers = None, bool(reply.admitted)
        if reply.jobs:
            self._last_queue, self.place = self._queues[position], self._places[position]
        if reply.admitted.startswith(ADMITTED_WITH_PERMITS):
            self._holder = self._fetch_holder = fetch_holder(number)
            self.has_permits, self._not_yet_called = True, reply.jobs[0]
        self._fetch_number = number
        return self.cursor.fill(reply.jobs, number, position)

    def _next_fetch(self, most: int) -> Exchange:
        order = self._queues
        if weights := self._context.queues.weights:
            self._order = policy.weighted_order(weights, self._random)
            order = [order[position] for position in self._order]
        if self._expects_headers or self.endings:
            most = min(most, JOBS_PER_SCRIPT)  # Their endings come back together, in one script.
        # Looking for a header in each job would slow a stream of very short plain ones.
        sent = self._next_exchange(Fetch(self._no_fetch.prefix, order, most, most == 1 or self._expects_headers))
        self._slot.table.note_all_sent(sent.number)
        return sent

    def _next_exchange(
        self, fetch: Fetch, asks: Sequence[tuple[Ask, bytes]] = (), made: Sequence[Move] = ()
    ) -> Exchange:
        succeeded = self.succeeded[:]  # Another thread may be acknowledging them.
        is_all_done = 0 < len(self.done) + len(succeeded) == self._slot.table.count and self._last_queue != NO_FETCH_YET
        parts: dict[str, Any] = {"asks": asks} if asks else {}
        if self._holder and self._not_yet_called:
            parts["refunds"] = [Refund.of_fetched(self._holder, self._not_yet_called)]
        elif self._holder:
            parts["frees"] = [self._holder]
        done = () if is_all_done else self.done
        if done or succeeded or self.endings or made:
            parts["settled"] = [Settled(self.place, done, succeeded, [*self.endings, *made])]
        sent = self._client.next_exchange(self._last_queue, fetch, is_all_done=is_all_done, **parts)
        self._forget_unsent()
        return sent

    def _send_timed(self, sent: Exchange) -> Reply | None:
        began = time.monotonic_ns()
        reply = self._client.send(self._connection, sent)
        trip_ns = time.monotonic_ns() - began
        if trip_ns < self._quickest_trip_ns or self._trips_to_time:
            self._quickest_trip_ns = min(trip_ns, self._quickest_trip_ns)
            self._trips_to_time = max(self._trips_to_time - 1, 0)
            self.span_ns = policy.fetch_span_ns(0 if self._trips_to_time else self._quickest_trip_ns)
        return reply

    def _exchange_until_answered(self, make: Callable[[bool], Exchange]) -> Reply:
        """After each opening of the session, `make` is called again, and told if an earlier try may have counted."""
        sent, is_in_doubt = None, False
        while True:
            try:
                if not self._client.is_open:
                    self._open_session()
                    sent = None
                sent = sent or make(is_in_doubt)
                if (reply := self._client.send(self._connection, sent)) is not None:
                    return reply
            except StoreError as error:
                is_in_doubt |= sent is not None
                self._backoff.pause(error)
