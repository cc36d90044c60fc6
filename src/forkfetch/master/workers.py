"""The master's side of its workers: starting and waking them, timeouts, and what a death leaves to settle."""

import contextlib
import selectors
import socket
import time
from collections.abc import Callable

from forkfetch.master.children import Forker
from forkfetch.master.moving_child import Task
from forkfetch.master.slices import for_a_slice
from forkfetch.master.supervised_child import SupervisedChild
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.session_cleanup import SessionCleanup, Snapshot
from forkfetch.runtime.shared_state import WorkerSlot
from forkfetch.worker.channel import FOUND_WORK, IDLE, LEAVING, READY, THREAD_RUNS_ON, TIMEOUT_SIGNAL
from forkfetch.worker.process import Worker

KILL_GRACE = 5.0
PAUSE_AFTER_BAD_JOB = 0.1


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
        self.heard_at = 0.0
        self.on_answer: Callable[[bool], None] | None = None
        self.unsettled: Task | None = None  # What its last worker held. No other starts until that is moved.

    @property
    def alive(self) -> bool:
        return self.supervised.child is not None

    @property
    def idle(self) -> bool:
        return self.alive and self.last_word == IDLE

    @property
    def cannot_boot(self) -> bool:
        return not self.alive and not self.last_word and self.supervised.failures >= 3

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self.channel, self.last_word, self.killed_for = ours, b"", None
        self.slot.table.reset()
        self.slot.state.session += 1  # So that the last worker's session is never taken for this one's.
        with theirs:
            self.supervised.start(lambda: Worker(self.context, self.slot, theirs).run())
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
            words = self.channel.recv(256)
        except BlockingIOError:
            return
        except OSError:
            words = b""
        if not words:
            self.close_channel()
        else:
            self.last_word, self.heard_at = words[-1:], time.monotonic()
            self._answer(FOUND_WORK in words)
            if self.slot.table.halted:  # It fell asleep just as it was told to leave.
                self.wake()

    def _answer(self, found_work: bool) -> None:
        on_answer, self.on_answer = self.on_answer, None
        if on_answer is not None:
            on_answer(found_work)

    def wake(self, on_answer: Callable[[bool], None] | None = None) -> None:
        """`on_answer` is told whether it found work."""
        if self.idle and self.channel is not None:
            self.last_word, self.on_answer = READY, on_answer
            with contextlib.suppress(OSError):
                self.channel.send(b"!")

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
            log.warning("Killing %s, whose job has run %g s past its timeout.", self.supervised.role, KILL_GRACE)
            self.kill("timeout")

    def enforce_leaving(self) -> None:
        """A hook that hangs would otherwise keep its place empty for good."""
        allowed = max(self.context.settings.shutdown_timeout, KILL_GRACE)
        if (
            self.alive
            and self.last_word == LEAVING
            and not self.killed_for
            and time.monotonic() > self.heard_at + allowed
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
        snapshot, was_running = Snapshot.of(self.slot.table), self.slot.table.running is not None
        self.slot.table.forget_fetch()
        crash, timed_out = None, self.killed_for == "timeout" or self.last_word == THREAD_RUNS_ON
        if self.last_word == LEAVING or self.killed_for or timed_out:
            self.supervised.forget_child(pause=0)
        else:
            crash = f"its worker {ending}"
            self.context.shared.master_state.crashes += 1
            pause = self.supervised.forget_child(pause=PAUSE_AFTER_BAD_JOB if was_running else None)
            log.warning("The %s (pid %d) %s. Starting another in %g s.", self.supervised.role, child.pid, ending, pause)
        session, settings = self.context.session(self.slot.serial), self.context.settings
        self.unsettled = Task(SessionCleanup(session, snapshot, crash, settings.max_crashes, timed_out).carry_out)


class Workers:
    def __init__(self, context: ProcessContext, forker: Forker, selector: selectors.BaseSelector) -> None:
        self.context = context
        self.all = [WorkerHandle(context, slot, forker, selector) for slot in context.shared.slots]
        forker.close_in_child += [worker.close_channel for worker in self.all]

    def first_idle(self) -> WorkerHandle | None:
        return next((worker for worker in self.all if worker.idle), None)

    def working(self) -> list[WorkerHandle]:
        return [worker for worker in self.all if worker.alive and not worker.idle]

    def watch(self) -> float:
        """Returns when to call again."""
        soon = for_a_slice(self.all, WorkerHandle.watch)
        return min(soon, *(worker.supervised.due_at for worker in self.all))

    def start_missing(self) -> float:
        missing = (worker for worker in self.all if worker.supervised.needs_child and not worker.unsettled)
        soon = for_a_slice(missing, WorkerHandle.start)
        return min(soon, *(worker.supervised.due_at for worker in self.all))
