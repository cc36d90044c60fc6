"""Emptying the working lists of a worker that ran many jobs at once, and deciding whose fault its death was."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from forkfetch.protocol.moves import Guard
from forkfetch.protocol.session_cleanup import MovePlan, Scene
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis import Connection
from forkfetch.system._progress import hash_of
from forkfetch.system._runs import RunRecord


@dataclass(frozen=True)
class RunsCleanup:
    """`crash` says how the worker died, if that is held against a job.

    `culprit` is the serial of the run that is known to have done it. Failing that, `likely` is the one that the
    loop was in.
    """

    session: Session
    records: Sequence[RunRecord]
    crash: str | None = None
    max_crashes: int = 1
    culprit: int = 0
    likely: int = 0

    def carry_out(self, connection: Connection, reader: ListReader) -> int:
        """Safe to repeat after any error. Returns how many jobs it put back."""
        last_exchange, lists = self.session.seal(connection)
        by_job: defaultdict[tuple[int, int], list[RunRecord]] = defaultdict(list)
        # Of jobs with the same bytes, those that are done are taken last. A repeat then never acknowledges too many.
        for record in sorted(self.records, key=lambda record: not record.is_done):
            if not 0 < record.sent_in <= (last_exchange or 0):
                by_job[record.queue, record.text_hash].append(record)
        running = sum(not record.is_done for record in self.records)
        done = sum(record.is_done for records in by_job.values() for record in records)
        scene, requeued = Scene(max(running, sum(held.length for held in lists) - done)), 0
        for held in lists:
            position = self.session.places.index(held.place)
            for jobs in reader.pieces(connection, held.place, Guard()):
                plan = MovePlan(held.place)
                for text in jobs:
                    records = by_job.get((position, hash_of(text)))
                    self._add(plan, text, records.pop() if records else None, scene)
                requeued += plan.carry_out(connection)
        self.session.close(connection)
        return requeued

    def _add(self, plan: MovePlan, text: bytes, record: RunRecord | None, scene: Scene) -> None:
        serial = record.serial if record else None
        if record and record.is_done:
            plan.acknowledge(text, record.text)
        elif self.crash and self.culprit in (0, serial):
            seen = bool(self.culprit) or scene.size == 1
            plan.blame(text, self.crash, self.max_crashes, seen=seen, among=None if serial == self.likely else scene)
        elif record:
            plan.interrupt(text, record.age, timed_out=record.timed_out)
        else:
            plan.interrupt(text)
