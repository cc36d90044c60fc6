"""What stands in for Redis in users' tests. Its clock jumps to each job's time, so nothing waits."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Sequence

from forkfetch.api.registry import JobRegistry
from forkfetch.api.schedules import Timing, read_timing
from forkfetch.protocol import moves
from forkfetch.protocol.cancels import CANCELLED
from forkfetch.protocol.checkpoints import Checkpoint
from forkfetch.protocol.enqueue import REJECTED, EnqueueOptions, PreparedJob
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.moves import Move
from forkfetch.protocol.payloads import Payload, encode, new_jid
from forkfetch.protocol.places import Place
from forkfetch.protocol.policy import RESCHEDULE_SECONDS
from forkfetch.protocol.schedules import Template
from forkfetch.protocol.status import Record, Status
from forkfetch.testing.memory_batches import CountAs, MemoryBatches
from forkfetch.testing.memory_queues import Entry, MemoryQueues


class Memory:
    def __init__(self, registry: JobRegistry) -> None:
        self.batches = MemoryBatches(self)
        self.notices: deque[Entry] = deque()
        self._queues = MemoryQueues()
        self.pending = self._queues.pending
        self.dead: list[Entry] = []
        self.schedules: dict[str, tuple[Timing, Template]] = {}
        self._overdue_at: dict[str, float] = {}  # By the jid of a debounced job.
        self._locks: dict[str, tuple[str, float]] = {}
        self._lock_ends: dict[str, float] = {}  # By jid, for a job that takes its lock again.
        self._records: dict[str, Record] = {}
        self._notes: dict[str, list[bytes]] = {}
        self._registry = registry
        self._keeps_no_record: set[str] = set()  # Once it has ended.
        self._is_cancelling: dict[str, bool] = {}  # By the jid of each job that is running.
        self._checkpoints: dict[str, bytes] = {}

    @property
    def _now(self) -> float:
        return self._queues.now

    def clock(self) -> float:
        """In epoch seconds, and ahead by all that it has jumped."""
        return time.time() + self._now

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
                    self.dead.append(Entry(self._now, Payload(REJECTED.written_into(job)), options.queue))
                    self._end_record(job, "dead", str(REJECTED).encode())
                return holder
            self._lock_ends[job.jid] = self._now + (lock.ttl or math.inf)
        self._track(job, options)
        wait = delay or 0 if options.at is None else max(options.at - time.time(), 0)
        if lock is not None and lock.debounce:
            first = self._overdue_at.pop(replaced.job.jid, None) if replaced else None
            overdue_at = self._overdue_at[job.jid] = first or self._now + wait + (lock.max_wait or math.inf)
            wait = delay = max(min(wait + lock.debounce, overdue_at - self._now), wait)
        if expiry := options.expiry:
            start_by = self.clock() + wait + expiry.after if expiry.after else self._now + (expiry.at or 0)
            job = Payload(job.edited(start_by=start_by))
        self._queues.put(Entry(self._now + wait, job, options.queue, delay, options.at))
        self._set_status(job, "scheduled" if wait else "queued")
        if replaced is not None:
            self._end_as_cancelled(replaced, f"it was replaced by {job.jid}", is_skipped=True)
        return ""

    def start_next(self) -> Entry:
        """Only while something is pending."""
        entry = self._queues.take_next()
        self._is_cancelling[entry.job.jid] = False
        self._overdue_at.pop(entry.job.jid, None)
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
        if how.relock and how.relock.debounce and (newer := self._locks.get(how.relock.digest)):
            self._end_as_cancelled(entry, f"it was replaced by {newer[0]}", is_skipped=True)
            return True
        if how.to == "dead":
            self.dead.append(dataclasses.replace(entry, job=job))
        elif how.to != "nowhere":
            at_front = how.to == "front" or (how.to == "schedule" and "to_front" in job.fields)
            delay = None if how.to == "front" else how.delay
            self._queues.put(Entry(self._now + how.delay, job, job.queue, delay), at_front=at_front)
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
            notice = {"class": HOOK_JOB, "args": args, "jid": new_jid(), "ended_job": job.text.decode()}
            self.notices.append(Entry(self._now, Payload(encode(notice)), queue))

    def cancel(self, jid: str, running: bool, may_search: bool = True) -> bool:
        if (entry := self.pending.pop(jid, None)) is not None:
            self._end_as_cancelled(entry, CANCELLED)
        elif running and jid in self._is_cancelling:
            self._is_cancelling[jid] = True
        return entry is not None or (running and jid in self._is_cancelling)

    def set_schedule(self, name: str, expression: str, tz: str, first_in: float, job: Template) -> None:
        self.schedules[name] = read_timing(expression, tz), job

    def remove_schedule(self, name: str) -> bool:
        return self.schedules.pop(name, None) is not None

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

    def _end_as_cancelled(self, entry: Entry, reason: str, *, is_skipped: bool = False) -> None:
        place = Place("queue", "", entry.queue)
        self.apply(entry, moves.move(place, entry.job, "nowhere", reason=reason, is_skipped=is_skipped))

    def _unlock(self, digest: str, jid: str) -> None:
        if self._locks.get(digest, ("",))[0] == jid:
            del self._locks[digest]
