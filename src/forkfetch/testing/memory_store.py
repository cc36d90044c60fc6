"""What stands in for Redis in users' tests. Its clock jumps to each job's time, so nothing waits."""

import heapq
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from forkfetch.encoding.payloads import Payload
from forkfetch.runtime.policy import RESCHEDULE_SECONDS
from forkfetch.store.enqueue import REJECTED, EnqueueOptions, PreparedJob
from forkfetch.store.status import Record, Status


@dataclass(order=True)
class Entry:
    due: float
    turn: int
    job: Payload = field(compare=False)
    queue: str = field(compare=False)
    delay: float | None = field(default=None, compare=False)
    at: float | None = field(default=None, compare=False)


class Memory:
    def __init__(self) -> None:
        self.pending: dict[str, Entry] = {}
        self.dead: list[Entry] = []
        self._heap: list[Entry] = []  # A heap. Entries that have left `waiting` are skipped.
        self._turns = itertools.count(1)
        self._now = 0.0
        self._locks: dict[str, tuple[str, float]] = {}
        self._records: dict[str, Record] = {}
        self._notes: dict[str, list[bytes]] = {}

    def enqueue(self, jobs: Sequence[PreparedJob]) -> list[bytes]:
        holders = []
        for job in jobs:
            options = job.options or EnqueueOptions(job.queue, job.jid, "")
            holders.append(self._admit(Payload(job.text), options).encode())
            if holders[-1] and options.lock and options.lock.on_conflict == "raise":
                break
        return holders

    def _admit(self, job: Payload, options: EnqueueOptions) -> str:
        lock, delay = options.lock, options.delay
        if lock is not None:
            holder, lapses = self._locks.get(lock.digest, ("", -math.inf))
            replaces = lock.on_conflict == "replace" and holder in self.pending
            if lapses <= self._now or (replaces and self.cancel(holder, f"it was replaced by {job.jid}")):
                self._locks[lock.digest] = job.jid, self._now + (lock.ttl or math.inf)
            elif lock.on_conflict == "reschedule":
                delay = max(delay or 0, RESCHEDULE_SECONDS)
            else:
                if lock.on_conflict == "reject":
                    self.dead.append(Entry(self._now, 0, Payload(REJECTED.written_into(job)), options.queue))
                return holder
        if options.result_ttl:
            self._records[job.jid] = Record("queued", job.name, b"")
        self.put(job, options.queue, delay=delay, at=options.at)
        return ""

    def put(
        self,
        job: Payload,
        queue: str,
        *,
        delay: float | None = None,
        at: float | None = None,
        status: Status | None = None,
        front: bool = False,
    ) -> None:
        wait = delay or 0 if at is None else max(at - time.time(), 0)
        turn = next(self._turns)
        entry = self.pending[job.jid] = Entry(self._now + wait, -turn if front else turn, job, queue, delay, at)
        heapq.heappush(self._heap, entry)
        if (lock := job.lock) and lock.ends_at_start:  # It may be back from a run.
            self._locks.setdefault(lock.digest, (job.jid, self._now + (lock.ttl or math.inf)))
        self._set_status(job, status or ("scheduled" if wait else "queued"))

    def start_next(self) -> Entry:
        """Only while something is waiting."""
        while (entry := heapq.heappop(self._heap)).job.jid not in self.pending:
            pass
        del self.pending[entry.job.jid]
        self._now = entry.due
        self._set_status(entry.job, "running")
        if (lock := entry.job.lock) and lock.ends_at_start:
            self._unlock(entry.job)
        return entry

    def end(self, job: Payload, status: Status, value: bytes) -> None:
        self._set_status(job, status, value)
        if (lock := job.lock) and lock.type != "until_expired":
            self._unlock(job)

    def cancel(self, jid: str, why: str = "it was cancelled") -> bool:
        if (entry := self.pending.pop(jid, None)) is not None:
            self.end(entry.job, "cancelled", why.encode())
        return entry is not None

    def record(self, jid: str) -> Record:
        return self._records.get(jid) or Record("unknown", "", b"")

    def add_note(self, jid: str, note: bytes) -> list[bytes]:
        self._notes.setdefault(jid, []).append(note)
        return self.notes(jid)

    def notes(self, jid: str) -> list[bytes]:
        return list(self._notes.get(jid, ()))

    def _set_status(self, job: Payload, status: Status, value: bytes = b"") -> None:
        if job.jid in self._records:
            self._records[job.jid] = Record(status, job.name, value)

    def _unlock(self, job: Payload) -> None:
        if (lock := job.lock) and self._locks.get(lock.digest, ("",))[0] == job.jid:
            del self._locks[lock.digest]
