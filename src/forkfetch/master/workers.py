"""The master's side of its workers: starting and waking them, timeouts, and what a death leaves to settle."""

import contextlib
import selectors
import socket
from collections.abc import Callable

from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import SupervisedChild
from forkfetch.runtime._progress import Mark
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.session_cleanup import MovePlan, SessionCleanup, Snapshot
from forkfetch.runtime.shared_state import WorkerSlot
from forkfetch.store.connection import Connection
from forkfetch.worker.channel import FOUND_WORK, IDLE, LEAVING, READY, TIMEOUT_SIGNAL
from forkfetch.worker.process import Worker

SLOW_FETCH = 0.05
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
        self.released_fetch = -1
        self.on_answer: Callable[[bool], None] | None = None
        self.unsettled: list[SessionCleanup] = []  # Oldest first; kept until Redis confirms them.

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
        self.channel, self.last_word, self.killed_for, self.released_fetch = ours, b"", None, -1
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
            self.last_word = words[-1:]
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

    def collect_exit(self) -> None:
        child = self.supervised.child
        if child is None or (ending := child.poll()) is None:
            return
        self.listen()
        self.close_channel()
        self._answer(True)
        self.slot.state.can_fetch = False
        snapshot, was_running = Snapshot.of(self.slot.table), self.slot.table.running is not None
        self.slot.table.forget_fetch()
        crash = None
        if self.last_word == LEAVING or self.killed_for:
            self.supervised.forget_child(pause=0)
        else:
            child.kill()  # What its job started must not run on beside the job's next try.
            crash = f"its worker {ending}"
            self.context.shared.master_state.crashes += 1
            pause = self.supervised.forget_child(pause=PAUSE_AFTER_BAD_JOB if was_running else None)
            log.warning("The %s (pid %d) %s. Starting another in %g s.", self.supervised.role, child.pid, ending, pause)
        session, settings = self.context.session(self.slot.serial), self.context.settings
        self.unsettled.append(
            SessionCleanup(session, snapshot, crash, settings.max_crashes, self.killed_for == "timeout")
        )

    def settle(self, connection: Connection) -> int:
        requeued = 0
        while self.unsettled:
            requeued += self.unsettled[0].carry_out(connection)
            del self.unsettled[0]
        return requeued

    def release_slow_fetch(self, connection: Connection) -> None:
        """While a slow job runs, acknowledge the jobs done before it and give back those waiting behind it."""
        table, serial = self.slot.table, self.slot.serial
        fetch_number = table.fetch_number
        if table.count < 2 or fetch_number == self.released_fetch or table.fetch_age < SLOW_FETCH:
            return
        table.reclaim_unstarted(fetch_number)
        # If the worker has moved on since `fetch_number` was read, these may not agree, and the guard then fails.
        snapshot, session = Snapshot.of(table), self.context.session(serial)
        held = session.read(connection, table.queue)
        plan = MovePlan(held.place)
        for text, mark, result in snapshot.match(held.jobs):
            if mark == Mark.DONE:
                plan.acknowledge(text, result)
            elif mark == Mark.RECLAIMED:
                plan.give_back(text)
        plan.carry_out(connection, session.still_at(fetch_number), list_in_use=True)
        if len(held.jobs) <= 1:  # Else look again, since the worker may have been between two jobs.
            self.released_fetch = fetch_number


class Workers:
    def __init__(self, context: ProcessContext, forker: Forker, selector: selectors.BaseSelector) -> None:
        self.context = context
        self.all = [WorkerHandle(context, slot, forker, selector) for slot in context.shared.slots]
        forker.close_in_child += [worker.close_channel for worker in self.all]

    def first_idle(self) -> WorkerHandle | None:
        return next((worker for worker in self.all if worker.idle), None)

    def working(self) -> list[WorkerHandle]:
        return [worker for worker in self.all if worker.alive and not worker.idle]

    def start_missing(self) -> None:
        for worker in self.all:
            if worker.supervised.needs_child and not worker.unsettled:
                worker.start()

    def settle(self, connection: Connection) -> int:
        """What was fetched last goes back first, so that the earliest ends up in front."""
        owing = [worker for worker in self.all if worker.unsettled]
        return sum(
            worker.settle(connection) for worker in sorted(owing, key=lambda worker: worker.slot.table.fetch_age)
        )

    def settle_strays(self, connection: Connection, serials: list[str]) -> None:
        """Sessions that Redis has and no worker does: opened by a late request, or restored by a failover."""
        for serial in set(serials) - {worker.slot.serial for worker in self.all if worker.alive or worker.unsettled}:
            SessionCleanup(self.context.session(serial)).carry_out(connection)
