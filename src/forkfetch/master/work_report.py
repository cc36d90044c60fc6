"""The running jobs, as `forkfetchctl status` and Sidekiq's Busy page show them. Nothing depends on it."""

import time

from forkfetch.protocol import places, registry
from forkfetch.protocol.payloads import encode, readable
from forkfetch.redis import Connection
from forkfetch.system._progress import hash_of
from forkfetch.system._runs import MOST_RUNS
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot

_LONGEST_SHOWN_PAYLOAD = 8192
_MOST_SHOWN = 1000


class WorkReport:
    """Made after each beat, in steps of one short call."""

    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self._running: dict[WorkerSlot, int] | None = None  # The hashes of the jobs to report.
        self._unread: list[WorkerSlot] = []
        self._known: dict[int, bytes] = {}  # Payloads by their hashes, so that a long job is read once.
        self._stand_ins: dict[WorkerSlot, bytes] = {}
        self._has_shown_work = False

    def begin(self, running: dict[WorkerSlot, int]) -> None:
        has_runs = any(slot.runs and slot.runs.running for slot in self.context.shared.slots)
        if self._running is None and (running or has_runs or self._has_shown_work):
            self._running, self._stand_ins = running, {}
            self._known = {each: self._known[each] for each in running.values() if each in self._known}
            self._unread = [slot for slot, text_hash in running.items() if text_hash not in self._known]

    def step(self, connection: Connection) -> float | None:
        if self._running is None:
            return None
        if self._unread:
            self._read_some(connection, self._running)
            return 0
        work = self._of_concurrent_workers()
        for slot, text_hash in self._running.items():
            text = self._known.get(text_hash) or self._stand_ins.get(slot)
            if text and readable(text):
                state, table = slot.state, slot.table
                progress = (state.progress_done, state.progress_total) if state.progress_of == text_hash else None
                work[f"worker-{slot.number}"] = self._entry(table.queue, text, table.job_age, progress)
        registry.report_work(connection, self.context.identity, self.context.settings.heartbeat_ttl, work)
        self._running, self._has_shown_work = None, bool(work)
        return None

    def _read_some(self, connection: Connection, running: dict[WorkerSlot, int]) -> None:
        """A job that has run for a moment is alone on its list. Among very short ones, any of the fetch will do."""
        lists = [self.context.session(slot.serial).place(slot.table.queue).key.encode() for slot in self._unread]
        found = places.oldest_of_some(connection, lists, _LONGEST_SHOWN_PAYLOAD)
        for slot, (length, text, size) in zip(self._unread, found, strict=False):
            if text is None:
                continue
            is_abridged = size > _LONGEST_SHOWN_PAYLOAD
            if (length == 1 and slot.table.running == running[slot]) if is_abridged else hash_of(text) == running[slot]:
                self._known[running[slot]] = text
            elif slot.table.running is not None:
                self._stand_ins[slot] = text
        del self._unread[: len(found)]

    def _of_concurrent_workers(self) -> dict[str, bytes]:
        """Their tables have the payloads. Of very many runs, the oldest are shown."""
        slots = [(slot.number, slot.runs) for slot in self.context.shared.slots if slot.runs]
        runs = [(run, number) for number, table in slots for run in table.oldest(_MOST_SHOWN)]
        return {
            f"worker-{number}.{run.serial % MOST_RUNS}": self._entry(run.queue, run.text, run.age, run.progress)
            for run, number in sorted(runs, key=lambda each: -each[0].age)[:_MOST_SHOWN]
            if readable(run.text)
        }

    def _entry(self, queue: int, text: bytes, age: float, progress: tuple[float, float] | None) -> bytes:
        entry = {
            "queue": self.context.queues.names[queue],
            "payload": text.decode(errors="replace"),
            "run_at": int(time.time() - age),
            "progress": progress,
        }
        return encode(entry)
