"""The jobs of one capture, and the parts that a housekeeper and a worker's session play in moving them.

The scripts decide what becomes of each job. This adds what a test needs: one queue for all jobs, a clock that jumps
to the next job that is due, and hook jobs that come before the rest.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from forkfetch.protocol import batches, moves, places, schedules
from forkfetch.protocol.enqueue import EnqueueOptions, PreparedJob
from forkfetch.protocol.keys import HOOK_JOB, RESCHEDULE_SECONDS
from forkfetch.protocol.limits import Needs
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import Payload, PayloadLimits
from forkfetch.testing.delays import Delays
from forkfetch.testing.pool import CapturedPool
from forkfetch.testing.server import InProcessConnection, Server
from forkfetch.testing.session import QUEUE, CapturedSession

_NUDGE = 0.05  # A script moves a due time on by less than this, to give each job a score of its own.


@dataclass
class Timing:
    """What a payload does not say. `delay` and `at` are as they were asked for."""

    jumped_at_enqueue: float = 0
    delay: float | None = None
    at: float | None = None
    arrival: int = 0
    awaited_lock: str | None = None


def _id(job: Payload) -> str:
    """As in a tombstone. A jid alone can be used again."""
    return f"{header.token if (header := job.header) else ''}|{job.jid}"


def _delay_asked(options: EnqueueOptions) -> float | None:
    debounce = options.claim and options.claim.lock.debounce
    return (options.delay or 0) + debounce if debounce else options.delay


class Backlog:
    """For any number of threads."""

    def __init__(self, limits: PayloadLimits) -> None:
        self._server = Server(self._note_arrivals)
        self.clock = self._server.clock
        self.connection = InProcessConnection(self._server)
        self.pool = CapturedPool(self.connection, self._adapt)
        self._keys = keys = self.connection.keys
        self._session = CapturedSession(self.connection, limits)
        self.working_list = self._session.working_list
        self._queue_prefixes = keys.queue.encode(), keys.lane.encode()
        self._delays = Delays(self._server, self.connection)
        self._timings: defaultdict[str, Timing] = defaultdict(Timing)
        self._arrivals = itertools.count()
        self._is_promoting = False
        self._due_by_moment: dict[float, float] = {}
        self._queued_hook_jobs: deque[Payload] = deque()
        self._taken_hook_jobs: deque[Payload] = deque()

    def timing(self, job: Payload) -> Timing:
        return self._timings[_id(job)]

    def waiting(self) -> list[Payload]:
        """Oldest first."""
        with self._server.lock:
            self._catch_up()
            texts = [text for key in self._delays.places for text in self.connection.call("ZRANGE", key, 0, -1)]
            for place in places.queues(self.connection):
                texts += self.connection.call("LRANGE", place.key, 0, -1)
            ended = set(self.connection.call("ZRANGE", self._keys.tombstones, 0, -1))
            jobs = [job for job in map(Payload, texts) if _id(job).encode() not in ended]
            return sorted(jobs, key=lambda job: self.timing(job).arrival)

    def dead(self) -> list[Payload]:
        return [Payload(text) for text in self.connection.call("ZRANGE", self._keys.dead, 0, -1)]

    def schedules(self) -> list[schedules.StoredSchedule]:
        ids = self.connection.call("ZRANGE", self._keys.schedules, 0, -1)
        return [record for record in schedules.read(self.connection, [id.decode() for id in ids]) if record]

    def take_hook_job(self) -> Payload | None:
        with self._server.lock:
            self._catch_up()
            return self._taken_hook_jobs.popleft() if self._taken_hook_jobs else None

    def fetch(self) -> Payload | None:
        """If no job is queued, the clock jumps. None if no jump would help."""
        with self._server.lock:
            self._catch_up()
            while (job := self._session.fetch()) is None and self._delays.jump():
                self._promote_due()
            return job

    def admit(self, job: Payload, needs: Needs) -> bool:
        """False if the job had been cancelled, or must wait for its lock."""
        with self._server.lock:
            if needs.claim and needs.claim.since:
                needs.claim.since = self._enqueued_at(job)
            verdict = self._session.ask(job, needs)
            timing = self.timing(job)
            timing.awaited_lock = needs.claim.lock.digest if needs.claim and verdict == "locked" else None
            if timing.awaited_lock:
                self.move(job, moves.move(self.working_list, job, "schedule", delay=RESCHEDULE_SECONDS))
            return verdict == "go"

    def move(self, job: Payload, move: Move) -> Answer:
        """For a job on the working list."""
        with self._server.lock:
            if move.how.relock:
                move.how.relock.since = self._enqueued_at(job)
            if move.how.to not in ("dead", "nowhere"):
                timing = self.timing(job)
                timing.delay, timing.at = None if move.how.to == "front" else move.how.delay, None
            [answer] = moves.apply(self.connection, [move])
            self._promote_due()
            return answer

    def _adapt(self, job: PreparedJob) -> PreparedJob:
        """The app takes its moments from the real clock, so they are moved on by what has been jumped."""
        jumped, options = self._server.jumped, job.options
        if options is None:
            return replace(job, queue=QUEUE)
        self._timings[_id(Payload(job.text))] = Timing(jumped, _delay_asked(options), options.at)
        options = replace(options, queue=QUEUE, at=None if options.at is None else options.at + jumped)
        if options.expiry and options.expiry.at is not None:
            options.expiry = replace(options.expiry, at=options.expiry.at + jumped)
        return replace(job, queue=QUEUE, options=options)

    def _note_arrivals(self, command: Sequence[bytes]) -> None:
        """This runs in the middle of a script, and so may send no command."""
        if command[0] == b"ZADD" and command[1] in self._delays.places:
            self._note_delayed(command[1], float(command[2]), Payload(command[3]))
        elif command[0] in (b"LPUSH", b"RPUSH") and command[1].startswith(self._queue_prefixes):
            for job in map(Payload, command[2:]):
                if job.name == HOOK_JOB:
                    self._queued_hook_jobs.append(job)
                elif not self._is_promoting:
                    self.timing(job).arrival = next(self._arrivals)

    def _note_delayed(self, key: bytes, score: float, job: Payload) -> None:
        timing, wait = self.timing(job), score - self._server.command_time
        timing.arrival = next(self._arrivals)
        if timing.at is not None:  # Jobs for one moment are due together, however long it takes to enqueue them.
            moment = timing.at + timing.jumped_at_enqueue
            moment = moment if score - moment < _NUDGE else score  # Its lock may have put it off.
            due = self._due_by_moment.setdefault(moment, self._server.jumped + wait)
        else:
            if timing.delay is None or abs(timing.delay - wait) > _NUDGE:  # Its lock has changed the delay.
                timing.delay = round(wait, 3)
            due = self._server.jumped + timing.delay
        self._delays.add(due, key, job.text, timing.awaited_lock)

    def _catch_up(self) -> None:
        """Finish the work on batches, and take the hook jobs out of the queues."""
        while work := self.connection.call("ZRANGE", self._keys.batch_work, 0, 0):
            batches.advance(self.connection, work[0].decode())
        while self._queued_hook_jobs:
            job = self._queued_hook_jobs.popleft()
            lane = job.lane.id
            place = places.of_lane(self._keys, job.queue, lane) if lane else places.of_queue(self._keys, job.queue)
            moves.apply(self.connection, [moves.success(place, job.text, b"", job)])
            self._taken_hook_jobs.append(job)

    def _promote_due(self) -> None:
        """A job that falls due keeps its place among the waiting jobs."""
        self._is_promoting = True
        try:
            self._delays.promote_due()
        finally:
            self._is_promoting = False

    def _enqueued_at(self, job: Payload) -> float:
        """By the clock, as if only its jumps had taken time."""
        return self.clock() - self._server.jumped + self.timing(job).jumped_at_enqueue
