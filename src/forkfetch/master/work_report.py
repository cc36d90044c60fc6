"""The running jobs, as `forkfetchctl status` and Sidekiq's Busy page show them. Nothing depends on it."""

import time

from forkfetch.protocol import places, registry
from forkfetch.protocol.payloads import encode, readable
from forkfetch.redis import Connection
from forkfetch.system._table import MOST_ROWS, HeldJob, hash_of
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot

_LONGEST_SHOWN_PAYLOAD = 8192
_MOST_SHOWN = 1000


class WorkReport:
    """Made after each beat, in steps of one short call."""

    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self._running: list[tuple[WorkerSlot, HeldJob]] | None = None
        self._unread: list[tuple[WorkerSlot, HeldJob]] = []  # Those whose payloads are not in their tables.
        self._known: dict[int, bytes] = {}  # Payloads by their hashes, so that a long job is read once.
        self._stand_ins: dict[WorkerSlot, bytes] = {}
        self._has_shown_work = False

    def begin(self) -> None:
        """Of very many jobs, the oldest are shown."""
        if self._running is not None:
            return
        running = [(slot, job) for slot in self.context.shared.slots for job in slot.table.oldest_running(_MOST_SHOWN)]
        if running or self._has_shown_work:
            self._running, self._stand_ins = sorted(running, key=lambda each: -each[1].age)[:_MOST_SHOWN], {}
            self._known = {job.text_hash: text for _, job in running if (text := self._known.get(job.text_hash))}
            self._unread = [
                (slot, job) for slot, job in self._running if not (job.text or job.text_hash in self._known)
            ]

    def step(self, connection: Connection) -> float | None:
        if self._running is None:
            return None
        if self._unread:
            self._read_some(connection)
            return 0
        work = {}
        for slot, job in self._running:
            text = job.text or self._known.get(job.text_hash) or self._stand_ins.get(slot)
            if text and readable(text):
                row = f".{job.serial % MOST_ROWS}" if job.text else ""
                work[f"worker-{slot.number}{row}"] = self._entry(job, text)
        registry.report_work(connection, self.context.identity, self.context.settings.heartbeat_ttl, work)
        self._running, self._has_shown_work = None, bool(work)
        return None

    def _read_some(self, connection: Connection) -> None:
        """A job that has run for a moment is alone on its list. Among very short ones, any of the fetch will do."""
        lists = [self.context.session(slot.serial).place(job.queue).key.encode() for slot, job in self._unread]
        found = places.ends_of_some(connection, lists, _LONGEST_SHOWN_PAYLOAD)
        for (slot, job), (length, text, size) in zip(self._unread, found, strict=False):
            if text is None:
                continue
            is_abridged = size > _LONGEST_SHOWN_PAYLOAD
            if (length == 1 and slot.table.running_job(job.serial)) if is_abridged else hash_of(text) == job.text_hash:
                self._known[job.text_hash] = text
            elif slot.table.running:
                self._stand_ins[slot] = text
        del self._unread[: len(found)]

    def _entry(self, job: HeldJob, text: bytes) -> bytes:
        entry = {
            "queue": self.context.queues.names[job.queue],
            "payload": text.decode(errors="replace"),
            "run_at": int(time.time() - job.age),
            "progress": job.progress,
        }
        return encode(entry)
