"""The heartbeat, which keeps this master's jobs its own and shows it on Sidekiq's pages."""

import os
import signal
import socket
import time

from forkfetch.master.signals import Signals
from forkfetch.master.work_report import WorkReport
from forkfetch.protocol import finish_hooks, registry
from forkfetch.protocol.payloads import encode
from forkfetch.protocol.registry import Counts, Entry
from forkfetch.redis import Connection
from forkfetch.system import portable
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import Outcome

_REMOTE_SIGNALS = {b"TSTP": signal.SIGTSTP, b"TERM": signal.SIGTERM}


class Heartbeat:
    def __init__(self, context: ProcessContext, signals: Signals) -> None:
        self.context = context
        self.signals = signals
        settings, pid, host, now = context.settings, os.getpid(), socket.gethostname(), time.time()
        self.entry = Entry(
            host, pid, settings.name, portable.pid_space(), portable.start_time(pid), now, settings.heartbeat_ttl,
            settings.is_concurrent, "all" in context.finish_hooks.values(),
        )  # fmt: skip
        info = {
            "hostname": host,
            "pid": pid,
            "started_at": now,
            "tag": settings.name or "forkfetch",
            "queues": context.queues.names,
            "labels": ["forkfetch"],
            "identity": context.identity,
            "concurrency": settings.concurrency,
            "workers": settings.workers,
        }
        self.info = encode(info).decode()
        self.due_at = 0.0
        self.confirmed = Counts()
        self.round_trip = 0.0
        self.has_declared = self.has_listed_jobs = False
        self.work_report = WorkReport(context)

    def beat(self, connection: Connection) -> list[str]:
        """Returns the sessions that Redis has for this master."""
        shared, started = self.context.shared, time.monotonic()
        counts = Counts(
            sum(slot.metrics.total(*Outcome) for slot in shared.slots),
            sum(slot.metrics.total(Outcome.RETRIED, Outcome.DEAD) for slot in shared.slots),
        )
        fields = {
            "info": self.info,
            "busy": sum(slot.table.running for slot in shared.slots),
            "quiet": "true" if shared.master_state.quiet else "false",
            "concurrency": self.context.settings.concurrency,
            "rss": portable.rss_bytes() // 1024,
            "rtt_us": int(self.round_trip * 1e6),
            "failing": "\n".join(shared.failing_duties()),
        }
        if not self.has_listed_jobs:  # For operators. They can be many, so they go once.
            fields["jobs"] = encode(self.context.jobs).decode()
            fields["crons"] = encode(self.context.crons).decode()
        identity = self.context.identity
        asked, sessions, is_new = registry.beat(connection, identity, self.entry, counts, self.confirmed, fields)
        self.round_trip, self.confirmed = time.monotonic() - started, counts
        self.due_at = started + self.context.settings.beat
        if asked in _REMOTE_SIGNALS:
            self.signals.note(_REMOTE_SIGNALS[asked])
        self.has_listed_jobs = "jobs" in fields or not is_new
        self.has_declared &= not is_new  # Redis may have lost its data.
        if not self.has_declared:
            self.has_declared = finish_hooks.declare(connection, self.context.finish_hooks)
        self.work_report.begin()
        return sessions
