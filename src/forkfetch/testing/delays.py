"""When each delayed job of a capture falls due. Only the clock's jumps count, so the order is the same in every run."""

import heapq
import itertools
import math
from typing import NamedTuple

from msgspec.structs import replace

from forkfetch.housekeeper import scheduler
from forkfetch.protocol import moves, places
from forkfetch.protocol.keys import RESCHEDULE_SECONDS
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection
from forkfetch.testing.server import Server
from forkfetch.testing.session import QUEUE


class _Delayed(NamedTuple):
    """`due` is a value of the server's `jumped`. `awaited_lock` is the digest of a lock that has kept the job out."""

    due: float
    order: int
    place: Place
    text: bytes
    awaited_lock: str | None


class Delays:
    def __init__(self, server: Server, connection: Connection) -> None:
        self._server = server
        self._connection = connection
        self._heap: list[_Delayed] = []  # It may have jobs that have since been cancelled.
        self._order = itertools.count()
        sets = places.of_set(connection.keys, "schedule"), places.of_set(connection.keys, "retry")
        # With a queue, so that their jobs go there and not to the queues that the payloads name.
        self.places = {place.key.encode(): replace(place, queue=QUEUE) for place in sets}

    def add(self, due: float, key: bytes, text: bytes, awaited_lock: str | None) -> None:
        heapq.heappush(self._heap, _Delayed(due, next(self._order), self.places[key], text, awaited_lock))

    def promote_due(self) -> None:
        due = []
        while self._heap and self._heap[0].due <= self._server.jumped:
            job = heapq.heappop(self._heap)
            due.append((job.place, job.text))
        moves.apply(self._connection, scheduler.promotions(due))

    def jump(self) -> bool:
        """Go to the next moment at which a job may start. False if there is none.

        A job that waits for a lock tries again every few seconds. The tries that would fail are left out.
        """
        locked_out = []
        while self._heap and (self._is_gone(self._heap[0]) or self._is_locked_out(self._heap[0])):
            if not self._is_gone(job := heapq.heappop(self._heap)):
                locked_out.append(job)
        moment = self._heap[0].due if self._heap else math.inf
        if locked_out:
            moment = min(moment, self._server.next_lock_end())
        for job in locked_out:
            tries = math.ceil((moment - job.due) / RESCHEDULE_SECONDS) if job.due < moment < math.inf else 0
            heapq.heappush(self._heap, job._replace(due=job.due + tries * RESCHEDULE_SECONDS))
        if moment < math.inf:
            self._server.jump_to(moment)
        return moment < math.inf

    def _is_gone(self, job: _Delayed) -> bool:
        return self._connection.call("ZSCORE", job.place.key, job.text) is None

    def _is_locked_out(self, job: _Delayed) -> bool:
        return bool(job.awaited_lock and self._connection.call("EXISTS", self._connection.keys.lock + job.awaited_lock))
