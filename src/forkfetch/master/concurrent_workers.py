"""The master's side of a worker that runs many jobs at once, and of the one that runs its suspects alone."""

import math
import selectors
import socket
import time

from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.worker_handle import KILL_GRACE, WorkerHandle
from forkfetch.protocol.cleanup import Remains
from forkfetch.protocol.interruptions import Crash
from forkfetch.protocol.payloads import readable
from forkfetch.system._table import MOST_ROWS, Look
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.channel import HAS_ROOM, IDLE, LEAVING, PAST_TIMEOUT, SUSPECT_WAITS, TIMEOUT_SIGNAL
from forkfetch.worker.concurrent.process import ConcurrentWorker
from forkfetch.worker.serial.process import SuspectsWorker

_BLOCKED_AFTER = 0.1  # A step that takes longer is not waiting its turn.
_NAMED_AFTER = 1.0
_SHORT_BLOCKS_PERIOD = 10
_FROZEN = "froze"


class SuspectsHandle(WorkerHandle):
    """Its worker is started when a suspect waits."""

    is_needed = False

    @property
    def needs_worker(self) -> bool:
        return self.is_needed and self.supervised.needs_child and not self.unsettled

    def run_worker(self, channel: socket.socket) -> None:
        SuspectsWorker(self.context, self.slot, channel).run()

    def start(self) -> None:
        log.info("Starting %s, to run alone the jobs that are suspected of a crash.", self.supervised.role)
        self.is_needed = False
        super().start()

    def note_exit(self, pid: int, ending: str, exit_code: int | None) -> None:
        self.is_needed |= self.last_word != LEAVING or self.slot.table.halted  # More may be waiting.
        super().note_exit(pid, ending, exit_code)


class ConcurrentHandle(WorkerHandle):
    """A worker that is halted finishes its runs, and its successor starts meanwhile in a spare slot."""

    def __init__(
        self,
        context: ProcessContext,
        slot: WorkerSlot,
        forker: Forker,
        selector: selectors.BaseSelector,
        suspects: SuspectsHandle,
    ) -> None:
        super().__init__(context, slot, forker, selector)
        self.table = slot.table
        self.suspects = suspects
        self.kill_at = math.inf
        self.named_at = -math.inf  # When a job was last named for blocking the loop.
        self.blocked_since = self.blocked_in_all = 0.0

    @property
    def wants_work(self) -> bool:
        return self.alive and self.last_word in (IDLE, HAS_ROOM)

    def run_worker(self, channel: socket.socket) -> None:
        ConcurrentWorker(self.context, self.slot, channel).run()

    def start(self) -> None:
        self.kill_at = math.inf
        super().start()

    def hear(self, words: bytes) -> None:
        self.suspects.is_needed |= SUSPECT_WAITS in words
        if words := words.replace(SUSPECT_WAITS, b""):
            super().hear(words)

    def _name(self, serial: int) -> str:
        job = self.table.running_job(serial)
        return str((job and readable(job.text)) or "A job")

    def enforce_timeout(self) -> None:
        child = self.supervised.child
        if child is None or self.killed_for:
            return
        look = self.table.look(_BLOCKED_AFTER, KILL_GRACE)
        if look.interrupted:
            self._tell(PAST_TIMEOUT)
        if look.blocker:
            self._name_blocker(look)
        if look.blocker_late:
            self._stop_blocker(look, *look.blocker_late)
        if look.frozen and not look.blocker:
            self.kill(_FROZEN)
        elif look.stuck:
            self._retire(look)
        else:
            self.kill_at = math.inf

    def _runs_plain_jobs(self) -> bool:
        """One may hold the GIL, and the loop would then seem to be blocked by whichever job it was in."""
        threads = self.context.settings.threads  # They have the first rows.
        return any(job.serial % MOST_ROWS < threads for job in self.table.oldest_running(MOST_ROWS))

    def _name_blocker(self, look: Look) -> None:
        now = time.monotonic()
        if now > self.blocked_since + _SHORT_BLOCKS_PERIOD:
            self.blocked_since, self.blocked_in_all = now, 0.0
        self.blocked_in_all += look.credit
        if look.blocked_for > _NAMED_AFTER and self.named_at < now - look.blocked_for:
            how_long = f"for over {_NAMED_AFTER:g} s"
        elif self.blocked_in_all > _SHORT_BLOCKS_PERIOD / 3 and self.named_at < now - max(look.blocked_for, 60):
            how_long = f"for a moment, as jobs have for {self.blocked_in_all:.0f} of the last {_SHORT_BLOCKS_PERIOD} s"
        else:
            return
        self.named_at = now
        caveat = " Or a plain job there holds the GIL." if self._runs_plain_jobs() else ""
        log.warning(
            "%s has blocked the event loop of %s %s, which holds up every async job there. Await what it waits for, "
            "or make it a plain job.%s", self._name(look.blocker), self.supervised.role, how_long, caveat,
        )  # fmt: skip

    def _stop_blocker(self, look: Look, late_by: float, has_noticed: bool) -> None:
        if late_by <= KILL_GRACE or look.blocked_for <= _NAMED_AFTER:
            if not has_noticed and self.supervised.child is not None:
                self.supervised.child.send(TIMEOUT_SIGNAL)
        elif not has_noticed and self._runs_plain_jobs():
            self.kill(_FROZEN)
        else:
            message = "Killing %s, where %s blocks the event loop %g s past its timeout or cancellation."
            log.warning(message, self.supervised.role, self._name(look.blocker), KILL_GRACE)
            self.kill("timeout")

    def _retire(self, look: Look) -> None:
        """Only its worker's end can stop a run that is stuck."""
        if self.kill_at == math.inf:
            allowed = self.context.settings.shutdown_timeout
            self.kill_at = time.monotonic() + allowed
            log.warning(
                "%s runs on past its timeout or cancellation, so %s is replaced. Its other jobs have %g s to finish.",
                self._name(look.one_stuck), self.supervised.role, allowed,
            )  # fmt: skip
            self.halt()
        if self.table.running <= look.stuck or time.monotonic() > self.kill_at:
            self.kill("timeout")

    def note_exit(self, pid: int, ending: str, exit_code: int | None) -> None:
        culprit, likely, crash = self.table.culprit(exit_code), self.table.on_loop, None
        if self.killed_for == _FROZEN:
            ending, culprit = f"was killed, as it had not answered for {KILL_GRACE:g} s", 0
        if self.killed_for == _FROZEN or not (self.killed_for or self.last_word == LEAVING):
            crash, running = Crash(f"its worker {ending}", self.context.settings.max_crashes), self.table.running
            if culprit and self.table.running_job(culprit):
                ending += f", caused by {self._name(culprit)}"
            elif self.table.running_job(likely):
                ending, culprit = f"{ending} while its loop was in {self._name(likely)}, one of {running} jobs", 0
            else:
                ending, culprit = f"{ending} with {running} jobs running", 0
            self.note_crash(pid, ending, had_job=bool(running))
        else:
            self.supervised.forget_child(pause=0)
        self.unsettled = Remains(self.context.session(self.slot.serial), self.table.jobs(), crash, culprit, likely)
        self.table.clear()
