"""The master's side of its workers: starting and waking them, timeouts, and what a death leaves to settle."""

import contextlib
import selectors
import socket
from collections.abc import Callable

from forkfetch._fast import Mark
from forkfetch.master.children import Nursery
from forkfetch.master.supervised_child import Post
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import Crew
from forkfetch.runtime.session_cleanup import Plan, Settlement, Snapshot
from forkfetch.runtime.shared_state import Seat
from forkfetch.store.connection.connection import Link
from forkfetch.worker.process import FOUND_WORK, IDLE, LEAVING, READY, TIMEOUT_SIGNAL, Worker

SLOW_BATCH = 0.05
KILL_GRACE = 5.0
PAUSE_AFTER_BAD_JOB = 0.1


class WorkerPost:
    def __init__(self, crew: Crew, seat: Seat, nursery: Nursery, selector: selectors.BaseSelector) -> None:
        self.crew = crew
        self.seat = seat
        self.post = Post(f"worker {seat.number}", nursery)
        self.selector = selector
        self.channel: socket.socket | None = None
        self.last_word = b""
        self.killed_for: str | None = None
        self.relieved_batch = -1
        self.on_answer: Callable[[bool], None] | None = None
        self.debts: list[Settlement] = []  # Oldest first; kept until Redis confirms them.

    @property
    def alive(self) -> bool:
        return self.post.child is not None

    @property
    def idle(self) -> bool:
        return self.alive and self.last_word == IDLE

    @property
    def cannot_boot(self) -> bool:
        return not self.alive and not self.last_word and self.post.failures >= 3

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self.channel, self.last_word, self.killed_for, self.relieved_batch = ours, b"", None, -1
        self.seat.table.reset()
        self.seat.state.session += 1  # So that the last worker's session is never taken for this one's.
        with theirs:
            self.post.fill(lambda: Worker(self.crew, self.seat, theirs).live())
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
            if self.seat.table.halted:  # It fell asleep just as it was told to leave.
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
        self.seat.table.halt()
        self.wake()

    def kill(self, reason: str) -> None:
        if self.post.child is not None:
            self.killed_for = self.killed_for or reason
            self.post.child.kill()

    def enforce_timeout(self) -> None:
        if self.post.child is None:
            return
        if self.seat.table.claim_interrupt():
            self.post.child.send(TIMEOUT_SIGNAL)
        elif self.seat.table.claim_kill(KILL_GRACE):
            log.warning("Killing %s, whose job has run %g s past its timeout.", self.post.role, KILL_GRACE)
            self.kill("timeout")

    def reap(self) -> None:
        child = self.post.child
        if child is None or (ending := child.poll()) is None:
            return
        self.listen()
        self.close_channel()
        self._answer(True)
        self.seat.state.can_fetch = False
        snapshot = Snapshot.of(self.seat.table)
        self.seat.table.forget_batch()
        crash = None
        if self.last_word == LEAVING or self.killed_for:
            self.post.vacate(pause=0)
        else:
            child.kill()  # What its job started must not run on beside the job's next try.
            crash = f"its worker {ending}"
            self.crew.board.vitals.crashes += 1
            pause = self.post.vacate(pause=None if snapshot.running is None else PAUSE_AFTER_BAD_JOB)
            log.warning("The %s (pid %d) %s. Starting another in %g s.", self.post.role, child.pid, ending, pause)
        session, settings = self.crew.session(self.seat.serial), self.crew.settings
        self.debts.append(Settlement(session, snapshot, crash, settings.max_crashes, self.killed_for == "timeout"))

    def settle(self, link: Link) -> int:
        requeued = 0
        while self.debts:
            requeued += self.debts[0].carry_out(link)
            del self.debts[0]
        return requeued

    def relieve(self, link: Link) -> None:
        """While a slow job runs, acknowledge the jobs done before it and give back those waiting behind it."""
        table, serial = self.seat.table, self.seat.serial
        batch = table.batch
        if table.count < 2 or batch == self.relieved_batch or table.batch_age < SLOW_BATCH:
            return
        table.reclaim_waiting(batch)
        # If the worker has moved on since `batch` was read, these may not agree, and the guard then fails.
        snapshot, session = Snapshot.of(table), self.crew.session(serial)
        held = session.read(link, table.queue)
        plan = Plan(held.place)
        for text, mark in zip(held.jobs, snapshot.marks(held.jobs), strict=True):
            if mark == Mark.DONE:
                plan.acknowledge(text)
            elif mark == Mark.RECLAIMED:
                plan.give_back(text)
        plan.carry_out(link, session.unchanged(held, batch))
        if len(held.jobs) <= 1:  # Else look again, since the list may have changed under the guard.
            self.relieved_batch = batch


class Workers:
    def __init__(self, crew: Crew, nursery: Nursery, selector: selectors.BaseSelector) -> None:
        self.crew = crew
        self.all = [WorkerPost(crew, seat, nursery, selector) for seat in crew.board.seats]
        nursery.close_in_child += [worker.close_channel for worker in self.all]

    def first_idle(self) -> WorkerPost | None:
        return next((worker for worker in self.all if worker.idle), None)

    def working(self) -> list[WorkerPost]:
        return [worker for worker in self.all if worker.alive and not worker.idle]

    def start_missing(self) -> None:
        for worker in self.all:
            if worker.post.needs_child and not worker.debts:
                worker.start()

    def settle(self, link: Link) -> int:
        """The batch fetched last goes back first, so that the earliest ends up in front."""
        owing = [worker for worker in self.all if worker.debts]
        return sum(worker.settle(link) for worker in sorted(owing, key=lambda worker: worker.seat.table.batch_age))

    def settle_strays(self, link: Link, serials: list[str]) -> None:
        """Sessions that Redis has and no worker does: opened by a late request, or restored by a failover."""
        for serial in set(serials) - {worker.seat.serial for worker in self.all if worker.alive or worker.debts}:
            Settlement(self.crew.session(serial)).carry_out(link)
