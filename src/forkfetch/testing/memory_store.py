"""What stands in for Redis in users' tests. Its clock jumps to each job's time, so nothing waits."""

import dataclasses
import heapq
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from forkfetch.encoding.payloads import Payload
from forkfetch.runtime.policy import RESCHEDULE_SECONDS
from forkfetch.store import moves
from forkfetch.store.enqueue import REJECTED, EnqueueOptions, PreparedJob
from forkfetch.store.moves import Destination, Move
from forkfetch.store.places import Place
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
        self._heap: list[Entry] = []  # A heap. Entries that have left `pending` are skipped.
        self._turns = itertools.count(1)
        self._now = 0.0
        self._locks: dict[str, tuple[str, float]] = {}
        self._lock_ends: dict[str, float] = {}  # By jid, for a job that takes its lock again.
        self._records: dict[str, Record] = {}
        self._notes: dict[str, list[bytes]] = {}

    def enqueue(self, jobs: Sequence[PreparedJob]) -> list[bytes]:
        holders = []
        for job in jobs:
            options = job.options or EnqueueOptions(job.queue, job.jid, "")
            holders.append(self._add(Payload(job.text), options).encode())
            if holders[-1] and options.lock and options.lock.on_conflict == "raise":
                break
        return holders

    def _add(self, job: Payload, options: EnqueueOptions) -> str:
        """Returns the jid that keeps it out, or ""."""
        lock, delay, entry = options.lock, options.delay, Entry(self._now, 0, job, options.queue)
        if lock is not None:
            holder, lapses = self._locks.get(lock.digest, ("", -math.inf))
            replaces = lock.on_conflict == "replace" and holder in self.pending
            if lapses <= self._now or (replaces and self.cancel(holder, f"it was replaced by {job.jid}")):
                self._locks[lock.digest] = job.jid, self._now + (lock.ttl or math.inf)
            elif lock.on_conflict == "reschedule":
                delay = max(delay or 0, RESCHEDULE_SECONDS)
            else:
                if lock.on_conflict == "reject":
                    self._track(job, options)
                    self._end_unstarted(entry, "dead", str(REJECTED), REJECTED.written_into(job))
                return holder
            self._lock_ends[job.jid] = self._now + (lock.ttl or math.inf)
        self._track(job, options)
        wait = delay or 0 if options.at is None else max(options.at - time.time(), 0)
        self._put(Entry(self._now + wait, next(self._turns), job, options.queue, delay, options.at))
        self._set_status(job, "scheduled" if wait else "queued")
        return ""

    def start_next(self) -> Entry:
        """Only while something is pending."""
        while (entry := heapq.heappop(self._heap)).job.jid not in self.pending:
            pass
        del self.pending[entry.job.jid]
        self._now = entry.due
        self._set_status(entry.job, "running")
        if (lock := entry.job.lock) and lock.ends_at_start:
            self._unlock(lock.digest, entry.job.jid)
        return entry

    def apply(self, entry: Entry, move: Move) -> None:
        """Make a move as lua/lib/moves.lua does, for an entry that is not pending."""
        how, job = move.how, Payload(move.new_text or move.text)
        if how.to == "dead":
            self.dead.append(dataclasses.replace(entry, job=job))
        elif how.to == "front":
            self._put(Entry(self._now, -next(self._turns), job, job.queue))
        elif how.to != "nowhere":
            self._put(Entry(self._now + how.delay, next(self._turns), job, job.queue, how.delay))
        if how.unlock:
            self._unlock(how.unlock, job.jid)
        elif how.relock and self._locks.get(how.relock.digest, ("", -math.inf))[1] <= self._now:
            self._locks[how.relock.digest] = job.jid, self._lock_ends[job.jid]
        if how.status:
            self._set_status(job, how.status, move.value)

    def cancel(self, jid: str, reason: str = "it was cancelled") -> bool:
        if (entry := self.pending.pop(jid, None)) is not None:
            self._end_unstarted(entry, "nowhere", reason)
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

    def _track(self, job: Payload, options: EnqueueOptions) -> None:
        if options.result_ttl:
            self._records[job.jid] = Record("queued", job.name, b"")

    def _put(self, entry: Entry) -> None:
        self.pending[entry.job.jid] = entry
        heapq.heappush(self._heap, entry)

    def _end_unstarted(self, entry: Entry, to: Destination, reason: str, text: bytes = b"") -> None:
        self.apply(entry, moves.move(Place("queue", "", entry.queue), entry.job, to, text=text, reason=reason))

    def _unlock(self, digest: str, jid: str) -> None:
        if self._locks.get(digest, ("",))[0] == jid:
            del self._locks[digest]
