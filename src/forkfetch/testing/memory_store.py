"""What stands in for Redis in users' tests. Its clock jumps to each job's time, so nothing waits."""

import dataclasses
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from forkfetch.api.registry import JobRegistry
from forkfetch.encoding.payloads import Payload, encode, new_jid
from forkfetch.runtime.policy import RESCHEDULE_SECONDS
from forkfetch.store import moves
from forkfetch.store.cancels import CANCELLED
from forkfetch.store.checkpoints import Checkpoint
from forkfetch.store.enqueue import REJECTED, EnqueueOptions, PreparedJob
from forkfetch.store.keys import NOTICE_JOB
from forkfetch.store.moves import Move
from forkfetch.store.places import Place
from forkfetch.store.status import Record, Status
from forkfetch.testing.memory_batches import CountAs, MemoryBatches


@dataclass(order=True)
class Entry:
    due: float
    turn: int
    job: Payload = field(compare=False)
    queue: str = field(compare=False)
    delay: float | None = field(default=None, compare=False)
    at: float | None = field(default=None, compare=False)


class Memory:
    def __init__(self, registry: JobRegistry) -> None:
        self.batches = MemoryBatches(self)
        self.notices: deque[Entry] = deque()
        self.pending: dict[str, Entry] = {}
        self.dead: list[Entry] = []
        self._heap: list[Entry] = []  # A heap. Entries that have left `pending` are skipped.
        self._turns = itertools.count(1)
        self._now = 0.0
        self._locks: dict[str, tuple[str, float]] = {}
        self._lock_ends: dict[str, float] = {}  # By jid, for a job that takes its lock again.
        self._records: dict[str, Record] = {}
        self._notes: dict[str, list[bytes]] = {}
        self._registry = registry
        self._keeps_no_record: set[str] = set()  # Once it has ended.
        self._is_cancelling: dict[str, bool] = {}  # By the jid of each job that is running.
        self._checkpoints: dict[str, bytes] = {}

    def enqueue(self, jobs: Sequence[PreparedJob]) -> list[bytes]:
        holders = []
        for job in jobs:
            options = job.options or EnqueueOptions(job.queue, job.jid, "")
            holders.append(self.add(Payload(job.text), options).encode())
            if holders[-1] not in (b"", job.jid.encode()) and options.lock and options.lock.on_conflict == "raise":
                break
        return holders

    def add(self, job: Payload, options: EnqueueOptions) -> str:
        """Returns the jid that keeps it out, or ""."""
        lock, delay, replaced = options.lock, options.delay, None
        if options.is_named and (job.jid in self._records or any(each.job.jid == job.jid for each in self.dead)):
            return job.jid
        if lock is not None:
            holder, lapses = self._locks.get(lock.digest, ("", -math.inf))
            replaces = lock.on_conflict == "replace" and holder in self.pending
            if lapses <= self._now or replaces:
                replaced = self.pending.pop(holder) if lapses > self._now else None
                self._locks[lock.digest] = job.jid, self._now + (lock.ttl or math.inf)
            elif lock.on_conflict == "reschedule":
                delay = max(delay or 0, RESCHEDULE_SECONDS)
            else:
                if lock.on_conflict == "reject" and holder != job.jid:
                    self._track(job, options)
                    self.dead.append(Entry(self._now, 0, Payload(REJECTED.written_into(job)), options.queue))
                    self._end_record(job, "dead", str(REJECTED).encode())
                return holder
            self._lock_ends[job.jid] = self._now + (lock.ttl or math.inf)
        self._track(job, options)
        wait = delay or 0 if options.at is None else max(options.at - time.time(), 0)
        self._put(Entry(self._now + wait, next(self._turns), job, options.queue, delay, options.at))
        self._set_status(job, "scheduled" if wait else "queued")
        if replaced is not None:
            self._end_as_cancelled(replaced, f"it was replaced by {job.jid}", is_skipped=True)
        return ""

    def start_next(self) -> Entry:
        """Only while something is pending."""
        while self.pending.get((entry := heapq.heappop(self._heap)).job.jid) is not entry:
            pass
        del self.pending[entry.job.jid]
        self._is_cancelling[entry.job.jid] = False
        self._now = entry.due
        self._set_status(entry.job, "running")
        if (lock := entry.job.lock) and lock.ends_at_start:
            self._unlock(lock.digest, entry.job.jid)
        return entry

    def apply(self, entry: Entry, move: Move) -> bool:
        """Make a move as lua/lib/moves.lua does, for an entry that is not pending. False if it is cancelled instead."""
        how, job = move.how, Payload(move.new_text or move.text)
        if self._is_cancelling.pop(job.jid, False) and how.status not in (None, "succeeded"):
            self._end_as_cancelled(entry, CANCELLED)
            return False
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
        if how.to in ("dead", "nowhere"):
            self._end(entry, move)
        elif how.status:
            self._set_status(job, how.status)
        return True

    def _end(self, entry: Entry, move: Move) -> None:
        how, job, outcome = move.how, entry.job, move.how.status or "succeeded"
        if how.adds:
            self.batches.take_additions(how.adds)
        self._end_record(job, outcome, move.value)
        count_as: CountAs = "skipped" if how.is_skipped else "succeeded" if outcome == "succeeded" else "failed"
        self.notify(job, entry.queue, outcome, was_announced=outcome == "succeeded" or how.calls_on_dead)
        self.batches.end_member(job, count_as, move.value)
        if how.to != "dead":
            self._checkpoints.pop(job.jid, None)

    def notify(self, job: Payload, queue: str, outcome: str, *, was_announced: bool = False) -> None:
        heard = self._registry.heard(self._registry.jobs.get(job.name))
        if heard == "all" or (heard and not was_announced):
            args = job.name, job.jid, outcome, was_announced
            notice = {"class": NOTICE_JOB, "args": args, "jid": new_jid(), "ended_job": job.text.decode()}
            self.notices.append(Entry(self._now, 0, Payload(encode(notice)), queue))

    def cancel(self, jid: str, running: bool, may_search: bool = True) -> bool:
        if (entry := self.pending.pop(jid, None)) is not None:
            self._end_as_cancelled(entry, CANCELLED)
        elif running and jid in self._is_cancelling:
            self._is_cancelling[jid] = True
        return entry is not None or (running and jid in self._is_cancelling)

    def write_checkpoint(self, point: Checkpoint) -> bool:
        self._checkpoints[point.jid] = point.value
        return True

    def checkpoint(self, jid: str) -> bytes | None:
        return self._checkpoints.get(jid)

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
        if options.record_ttl is not None:
            self._records[job.jid] = Record("queued", job.name, b"")
        if options.record_ttl == 0:
            self._keeps_no_record.add(job.jid)

    def _end_record(self, job: Payload, status: Status, value: bytes) -> None:
        self._set_status(job, status, value)
        if job.jid in self._keeps_no_record:
            self._keeps_no_record.remove(job.jid)
            del self._records[job.jid]

    def _put(self, entry: Entry) -> None:
        self.pending[entry.job.jid] = entry
        heapq.heappush(self._heap, entry)

    def _end_as_cancelled(self, entry: Entry, reason: str, *, is_skipped: bool = False) -> None:
        place = Place("queue", "", entry.queue)
        self.apply(entry, moves.move(place, entry.job, "nowhere", reason=reason, is_skipped=is_skipped))

    def _unlock(self, digest: str, jid: str) -> None:
        if self._locks.get(digest, ("",))[0] == jid:
            del self._locks[digest]
