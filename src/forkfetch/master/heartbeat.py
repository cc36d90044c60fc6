"""The heartbeat, which keeps this master's jobs its own and shows it on Sidekiq's pages."""

import os
import signal
import socket
import time

from forkfetch.encoding.payloads import encode, readable
from forkfetch.master.signals import Signals
from forkfetch.runtime import system
from forkfetch.runtime._progress import hash_of
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.shared_state import Outcome, WorkerSlot
from forkfetch.store import registry
from forkfetch.store.connection import Connection
from forkfetch.store.registry import Counts, Entry

_REMOTE_SIGNALS = {b"TSTP": signal.SIGTSTP, b"TERM": signal.SIGTERM}
_LONGEST_SHOWN_PAYLOAD = 8192


def _abridged(text: bytes) -> str | None:
    job = readable(text)
    if job is None:
        return None
    if len(text) > _LONGEST_SHOWN_PAYLOAD:
        text = encode(
            {"class": job.name[:200], "jid": job.jid[:64], "queue": job.queue, "args": ["(too large to show)"]}
        )
    return text.decode(errors="replace")


class Heartbeat:
    def __init__(self, context: ProcessContext, signals: Signals) -> None:
        self.context = context
        self.signals = signals
        settings, pid, host, now = context.settings, os.getpid(), socket.gethostname(), time.time()
        self.entry = Entry(
            host, pid, settings.name, system.pid_space(), system.start_time(pid), now, settings.heartbeat_ttl
        )
        info = {
            "hostname": host,
            "pid": pid,
            "started_at": now,
            "tag": settings.name or "forkfetch",
            "queues": context.queues.names,
            "labels": ["forkfetch"],
            "identity": context.identity,
            "concurrency": settings.workers,
        }
        self.info = encode(info).decode()
        self.due_at = 0.0
        self.confirmed = Counts()
        self.round_trip = 0.0
        self.shown: dict[int, str | None] = {}  # The running jobs' payloads by their hashes, read once each.
        self.has_shown_work = False

    def beat(self, connection: Connection) -> list[str]:
        """Returns the sessions that Redis has for this master."""
        shared, started = self.context.shared, time.monotonic()
        running = {slot: text_hash for slot in shared.slots if (text_hash := slot.table.running) is not None}
        counts = Counts(
            sum(slot.metrics.total(*Outcome) for slot in shared.slots),
            sum(slot.metrics.total(Outcome.RETRIED, Outcome.DEAD) for slot in shared.slots),
        )
        fields = {
            "info": self.info,
            "busy": len(running),
            "quiet": "true" if shared.master_state.quiet else "false",
            "concurrency": len(shared.slots),
            "rss": system.rss_bytes() // 1024,
            "rtt_us": int(self.round_trip * 1e6),
        }
        asked, sessions = registry.beat(connection, self.context.identity, self.entry, counts, self.confirmed, fields)
        self.round_trip, self.confirmed = time.monotonic() - started, counts
        self.due_at = started + self.context.settings.beat
        if asked in _REMOTE_SIGNALS:
            self.signals.note(_REMOTE_SIGNALS[asked])
        if running or self.has_shown_work:
            self._show_work(connection, running)
        return sessions

    def _show_work(self, connection: Connection, running: dict[WorkerSlot, int]) -> None:
        self.shown = {text_hash: self.shown.get(text_hash) for text_hash in running.values()}
        work = {}
        for slot, text_hash in running.items():
            if time.monotonic() > self.due_at:
                break  # The next beat matters more.
            position, age = slot.table.queue, slot.table.job_age
            if self.shown[text_hash] is None:
                jobs = self.context.session(slot.serial).read(connection, position).jobs
                self.shown[text_hash] = next((_abridged(text) for text in jobs if hash_of(text) == text_hash), None)
            if self.shown[text_hash] is not None:
                state = slot.state
                entry = {
                    "queue": self.context.queues.names[position],
                    "payload": self.shown[text_hash],
                    "run_at": int(time.time() - age),
                    "progress": (state.progress_done, state.progress_total) if state.progress_of == text_hash else None,
                }
                work[f"worker-{slot.number}"] = encode(entry)
        registry.report_work(connection, self.context.identity, self.entry.ttl, work)
        self.has_shown_work = bool(work)
