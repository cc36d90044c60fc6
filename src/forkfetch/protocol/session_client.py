"""A worker's side of its session: numbering its exchanges, and opening the session again after a refusal."""

from collections.abc import Collection, Sequence
from typing import Any

from forkfetch.protocol import cleanup, problems, room
from forkfetch.protocol.cleanup import Remains
from forkfetch.protocol.exchange import Exchange, Failed, Fetch, Reply, read_reply
from forkfetch.protocol.header import Limit
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.pace import Pace
from forkfetch.protocol.payloads import PayloadLimits, encode
from forkfetch.protocol.queue_watch import QueueWatch, WaitForInput
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis import Connection
from forkfetch.redis._resp import pack
from forkfetch.redis.errors import NoRoom, Refused, Unavailable
from forkfetch.system._table import HeldJob

_LEAST_GROWTH = 64  # In bytes. A job that fails again adds less, since its error replaces the last one.


class SessionClient:
    """It neither waits nor retries, so that each kind of worker can do that in its own way.

    An exchange that raises is in doubt, and is sent again. Once `is_open` is false, no exchange made before counts.
    """

    def __init__(self, session: Session, script: Script, limits: PayloadLimits) -> None:
        self.session = session
        self.is_open = False
        self.number = 0  # Of the last exchange, or the last opening.
        self._script = script
        self._pace: Pace | None = None  # While Redis is short of room.
        self._largest = limits.largest_stored
        self._names = session.identity.encode(), session.serial.encode()

    def next_exchange(self, last_queue: bytes, fetch: Fetch, **parts: Any) -> Exchange:
        """`parts` are the keywords of an Exchange."""
        self.number += 1
        if self._pace is None:
            return Exchange(self._names, self.number, last_queue, fetch, **parts)
        exchange = Exchange(self._names, self.number, last_queue, self._pace.reordered(fetch), **parts)
        self._pace.note_settled(parts.get("settled", ()), parts.get("is_all_done", False))
        exchange.request.most_if_short = self._pace.most_to_fetch()
        return exchange

    def send_behind(self, watch: QueueWatch, exchange: Exchange, wait: WaitForInput) -> None:
        """Have Redis make it as soon as the watch finds a job. `send` then has the reply, or else sends it again."""
        by_hash = self._script.rendered_for(watch.connection.keys).by_hash
        command = pack((*by_hash, encode(exchange.request)), tuple(exchange.arguments))
        exchange.early_reply = watch.reply_to(command, wait)

    def send(self, connection: Connection, exchange: Exchange) -> Reply | None:
        """None if the session must be opened again."""
        if not self.is_open:
            return None
        if exchange.growth > _LEAST_GROWTH:
            exchange.request.needs_room = not (room.worker and room.worker.is_stopping())
        try:
            items = exchange.early_reply or connection.run(self._script, exchange.request, *exchange.arguments)
        except Refused as error:
            self.is_open = isinstance(error, Unavailable)  # Or the script may have stopped half way.
            raise
        if items is None:
            self.is_open = False
            return None
        if items == b"no room":
            room.warn("This worker is waiting to store a failure or a result")
            raise NoRoom("it is full")
        reply = read_reply(items)
        if self._pace is not None and reply.jobs:
            reply.source = self._pace.positions[reply.source]
        if reply.is_short_of_room:
            self._pace = self._pace or Pace()
            self._pace.note_fetched(reply.jobs)
        else:
            self._pace = None
        if reply.problems:
            problems.log_all(self._script, reply.problems)
        return reply

    def verdict(self, needs: Needs, verdict: Verdict | int | Failed) -> Verdict | Limit | Refused:
        """The limit that is full, if one is. An error that Redis met on this job's keys is the job's failure."""
        if isinstance(verdict, Failed):
            return Refused(f"Redis could not admit it: {self._script.locate(verdict.failure)}")
        return needs.limits[verdict] if isinstance(verdict, int) else verdict

    def open(
        self, connection: Connection, jobs: Sequence[HeldJob], kept: Sequence[HeldJob], holders: Collection[str]
    ) -> None:
        """Settle `jobs`, and give back whatever else Redis has for the session, but for `kept` and `holders`."""
        if self.number:
            cleanup.prepare_to_reopen(connection, ListReader(self._largest), Remains(self.session, jobs), kept, holders)
        self.number += 1
        if not self.session.open(connection, self.number):
            raise Unavailable("this master is not registered")
        self.is_open = True

    def close(self, connection: Connection, jobs: Sequence[HeldJob]) -> None:
        self.is_open = False
        if self.number:
            cleanup.end_sessions([Remains(self.session, jobs)], connection, ListReader(self._largest))
