"""The master's side of one worker: starting and waking it, timeouts, and what its death leaves to settle."""

import contextlib
import math
import selectors
import socket
import time
from collections.abc import Callable

from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import SupervisedChild
from forkfetch.protocol.cleanup import Remains
from forkfetch.protocol.interruptions import Crash
from forkfetch.system._table import Mark
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.channel import FOUND_WORK, IDLE, LEAVING, READY, THREAD_RUNS_ON, TIMEOUT_SIGNAL, to_watch
from forkfetch.worker.serial.process import SerialWorker

KILL_GRACE = 5.0
PAUSE_AFTER_BAD_JOB = 0.1

OnAnswer = Callable[[bool | None], None]  # Told whether the worker found work, or None if it was called off.


class WorkerHandle:
    def __init__(
        self, context: ProcessContext, slot: WorkerSlot, forker: Forker, selector: selectors.BaseSelector
    ) -> None:
        self.context = context
        self.slot = slot
        self.supervised = SupervisedChild(f"worker {slot.number}", forker)
        self.selector = selector
        self.channel: socket.socket | None = None
        self.last_word = b""
        self.killed_for: str | None = None
        self.last_word_at = self.woken_at = 0.0
        self.on_answer: OnAnswer | None = None
        self.is_watching = False  # It waits for a job in Redis, and is idle until it says that it has one.
        self.answer_due_at = math.inf  # After a watch, even one that has been called off.
        self.unsettled: Remains | None = None  # What its last worker held. No other starts until that is moved.

    @property
    def alive(self) -> bool:
        return self.supervised.child is not None

    @property
    def idle(self) -> bool:
        return self.alive and self.last_word == IDLE

    @property
    def wants_work(self) -> bool:
        return self.idle

    @property
    def needs_worker(self) -> bool:
        return self.slot.state.is_kept and self.supervised.needs_child and not self.unsettled

    @property
    def cannot_boot(self) -> bool:
        return not self.alive and not self.last_word and self.supervised.failures >= 3

    def run_worker(self, channel: socket.socket) -> None:
        """In the child."""
        SerialWorker(self.context, self.slot, channel).run()

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self.channel, self.last_word, self.killed_for = ours, b"", None
        self.answer_due_at = math.inf
        self.slot.table.reset()
        self.slot.state.session += 1  # So that the last worker's session is never taken for this one's.
        with theirs:
            self.supervised.start(lambda: self.run_worker(theirs))
        if self.alive:
            self.selector.register(ours, selectors.EVENT_READ, self.listen)
        else:
            self.close_channel()

    def close_channel(self) -> None:
        if self.channel is not None:
            with contextlib.suppress(KeyError):
                self.selector.unregister(self.channel)
            self.channel.close()
            self.channel = None

    def listen(self) -> None:
        if self.channel is None:
            return
        try:
            words = self.channel.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            words = b""
        if words:
            self.hear(words)
        else:
            self.close_channel()

    def hear(self, words: bytes) -> None:
        self.last_word, self.last_word_at, self.answer_due_at = words[-1:], time.monotonic(), math.inf
        self._answer(FOUND_WORK in words)
        if self.slot.table.halted:  # It fell asleep just as it was told to leave.
            self.wake()

    def _answer(self, found_work: bool | None) -> None:
        on_answer, self.on_answer, self.is_watching = self.on_answer, None, False
        if on_answer is not None:
            on_answer(found_work)

    def wake(self, on_answer: OnAnswer | None = None) -> None:
        if self.wants_work:
            self._ask(b"!", on_answer)
            self.last_word, self.woken_at = READY, time.monotonic()

    def watch_queue(self, position: int, on_answer: OnAnswer, due_at: float) -> None:
        self._ask(to_watch(position), on_answer)
        self.is_watching, self.answer_due_at = True, due_at

    def _ask(self, word: bytes, on_answer: OnAnswer | None) -> None:
        self._answer(None)
        self.on_answer = on_answer
        self._tell(word)

    def _tell(self, word: bytes) -> None:
        if self.channel is not None:
            with contextlib.suppress(OSError):
                self.channel.send(word)

    def halt(self) -> None:
        """Have it leave after the job that it is running."""
        self.slot.table.halt()
        self.wake()

    def kill(self, reason: str) -> None:
        if self.supervised.child is not None:
            self.killed_for = self.killed_for or reason
            self.supervised.child.kill()

    def enforce_timeout(self) -> None:
        if self.supervised.child is None:
            return
        if self.slot.table.claim_interrupt():
            self.supervised.child.send(TIMEOUT_SIGNAL)
        elif self.slot.table.claim_kill(KILL_GRACE):
            log.warning(
                "Killing %s, whose job has run %g s past its timeout or cancellation.",
                self.supervised.role,
                KILL_GRACE,
            )
            self.kill("timeout")

    def enforce_leaving(self) -> None:
        """A hook that hangs would otherwise keep its place empty for good."""
        allowed = max(self.context.settings.shutdown_timeout, KILL_GRACE)
        if (
            self.alive
            and self.last_word == LEAVING
            and not self.killed_for
            and time.monotonic() > self.last_word_at + allowed
        ):
            log.warning("Killing %s, whose on_worker_stop hooks have run for %g s.", self.supervised.role, allowed)
            self.kill("leaving")

    def watch(self) -> None:
        self.collect_exit()
        self.enforce_timeout()
        self.enforce_leaving()

    def collect_exit(self) -> None:
        child = self.supervised.child
        if child is None or (ending := child.poll()) is None:
            return
        self.listen()
        self.close_channel()
        self._answer(True)
        self.slot.state.can_fetch = self.slot.state.awaits_result = False
        self.note_exit(child.pid, ending, child.exit_code)

    def note_exit(self, pid: int, ending: str, exit_code: int | None) -> None:
        timed_out = self.killed_for == "timeout" or self.last_word == THREAD_RUNS_ON
        jobs = [job._replace(timed_out=timed_out) for job in self.slot.table.jobs()]
        culprit, crash = next((job.serial for job in jobs if job.mark == Mark.RUNNING), 0), None
        if self.last_word == LEAVING or self.killed_for or timed_out:
            self.supervised.forget_child(pause=0)
        else:
            crash = Crash(f"its worker {ending}", self.context.settings.max_crashes, suspects=0)
            self.note_crash(pid, ending, had_job=bool(culprit))
        self.unsettled = Remains(self.context.session(self.slot.serial), jobs, crash, culprit)
        self.slot.table.clear()

    def note_crash(self, pid: int, ending: str, *, had_job: bool) -> None:
        self.context.shared.master_state.crashes += 1
        pause = self.supervised.forget_child(pause=PAUSE_AFTER_BAD_JOB if had_job else None)
        successor = f" Starting another in {pause:g} s." if self.slot.state.is_kept else ""
        log.warning("The %s (pid %d) %s.%s", self.supervised.role, pid, ending, successor)
