"""The heartbeat, which keeps this master's jobs its own and shows it on Sidekiq's pages."""

import os
import signal
import socket
import time

from forkfetch.encoding.payloads import encode, readable
from forkfetch.master.signals import Signals
from forkfetch.runtime import system
from forkfetch.runtime.process_context import Crew
from forkfetch.runtime.session_cleanup import Snapshot
from forkfetch.runtime.shared_state import Outcome, Seat
from forkfetch.store import registry
from forkfetch.store.connection.connection import Link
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
    def __init__(self, crew: Crew, signals: Signals) -> None:
        self.crew = crew
        self.signals = signals
        settings, pid, host, now = crew.settings, os.getpid(), socket.gethostname(), time.time()
        self.entry = Entry(
            host, pid, settings.name, system.pid_space(), system.start_time(pid), now, settings.heartbeat_ttl
        )
        info = {
            "hostname": host,
            "pid": pid,
            "started_at": now,
            "tag": settings.name or "forkfetch",
            "queues": crew.queues.names,
            "labels": ["forkfetch"],
            "identity": crew.identity,
            "concurrency": settings.workers,
        }
        self.info = encode(info)
        self.due_at = 0.0
        self.confirmed = Counts()
        self.round_trip = 0.0
        self.shown: dict[int, str | None] = {}  # The running jobs' payloads by their hashes, read once each.
        self.has_shown_work = False

    def beat(self, link: Link) -> list[str]:
        """Returns the sessions that Redis has for this master."""
        board, started = self.crew.board, time.monotonic()
        running = {seat: digest for seat in board.seats if (digest := Snapshot.of(seat.table).running) is not None}
        counts = Counts(
            sum(seat.tally.total(*Outcome) for seat in board.seats),
            sum(seat.tally.total(Outcome.RETRIED, Outcome.DEAD) for seat in board.seats),
        )
        fields = {
            "info": self.info,
            "busy": len(running),
            "quiet": "true" if board.vitals.quiet else "false",
            "concurrency": len(board.seats),
            "rss": system.rss_bytes() // 1024,
            "rtt_us": int(self.round_trip * 1e6),
        }
        asked, sessions = registry.beat(link, self.crew.identity, self.entry, counts, self.confirmed, fields)
        self.round_trip, self.confirmed = time.monotonic() - started, counts
        self.due_at = started + self.crew.settings.beat
        if asked in _REMOTE_SIGNALS:
            self.signals.note(_REMOTE_SIGNALS[asked])
        if running or self.has_shown_work:
            self._show_work(link, running)
        return sessions

    def _show_work(self, link: Link, running: dict[Seat, int]) -> None:
        self.shown = {digest: self.shown.get(digest) for digest in running.values()}
        work = {}
        for seat, digest in running.items():
            if time.monotonic() > self.due_at:
                break  # The next beat matters more.
            position, age = seat.table.queue, seat.table.job_age
            if self.shown[digest] is None:
                jobs = self.crew.session(seat.serial).read(link, position).jobs
                self.shown[digest] = next((_abridged(text) for text in jobs if hash(text) == digest), None)
            if self.shown[digest] is not None:
                state = seat.state
                entry = {
                    "queue": self.crew.queues.names[position],
                    "payload": self.shown[digest],
                    "run_at": int(time.time() - age),
                    "progress": (state.progress_done, state.progress_total) if state.progress_of == digest else None,
                }
                work[f"worker-{seat.number}"] = encode(entry)
        registry.report_work(link, self.crew.identity, self.entry.ttl, work)
        self.has_shown_work = bool(work)
