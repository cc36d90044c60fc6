"""What to ask of Redis next, and who gets each part of its answer. All of it but `report` runs on the loop."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random

from forkfetch.api import hook_jobs
from forkfetch.logs import output
from forkfetch.protocol import exchange, policy
from forkfetch.protocol.exchange import (
    ADMITTED_WITH_PERMITS,
    NOT_ADMITTED,
    SIDE_BY_SIDE,
    Fetch,
    Kind,
    Reply,
    fetch_holder,
)
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.moves import Move
from forkfetch.protocol.payloads import encode, readable
from forkfetch.protocol.session_client import SessionClient
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused
from forkfetch.system._table import LONGEST_SHOWN
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.backoff import Backoff
from forkfetch.worker.channel import FOUND_WORK, HAS_ROOM, IDLE, SUSPECT_WAITS, Channel
from forkfetch.worker.concurrent.reports import Reports
from forkfetch.worker.concurrent.runners import Common, Runner, RunnerPool, exit_on_error
from forkfetch.worker.concurrent.sender import Sender
from forkfetch.worker.memory_cap import MemoryCap

_MOST_SETTLED = 1000  # In one exchange, which Redis runs without a break.
_PLAIN_PER_RECORD, _PLAIN_PER_MOVE = 2, 5  # What a success with a record counts as, and an ask or any other move.
_PLAIN_PER_HOLDER = 5  # Freeing a job's permits may wake waiters.
_JOBS_PER_LIST = 100  # Give or take a fetch. Settling a job searches its list.
_MOST_SETTLED_BYTES = 1024 * 1024
# Hundreds of threads that want the GIL at once spend their time on waking one another.
_MOST_THREADS_STARTED = 32
_MEMORY_CHECK_PAUSE = 0.02


def _abridged(text: bytes) -> bytes:
    job = readable(text)
    return encode({"class": job.name[:200], "jid": job.jid[:64], "args": ["(too long to show)"]}) if job else b""


class Dispatcher:
    def __init__(
        self,
        context: ProcessContext,
        slot: WorkerSlot,
        channel: Channel,
        common: Common,
        pools: dict[Kind, RunnerPool],
        on_end: Callable[[], None],
    ) -> None:
        settings, registry = context.settings, common.client.registry
        self._context, self._slot, self._channel, self._common = context, slot, channel, common
        self._pools, self._on_end = pools, on_end
        jobs = list(registry.jobs.values())
        jobs += [hook_jobs.definition_for(registry)] if any(map(registry.finish_hooks, jobs)) else []
        async_names = [job.name for job in jobs if job.is_async]
        of_both_forms = [job.name for job in jobs if job.async_form]
        script = exchange.script_for(registry.payload_limits, async_names, of_both_forms)
        self._client = SessionClient(context.session(slot.serial), script, registry.payload_limits)
        self._kinds_in_use = {"c"} if async_names or of_both_forms else set()
        if len(async_names) < len(jobs) or not async_names:
            self._kinds_in_use.add("t")
        self._queues = [name.encode() for name in context.queues.names]
        self._order = list(range(len(self._queues)))  # In which the last fetch tried the queues.
        self._backoff = Backoff(slot.state)
        connection = Connection(context.address, timeout=max(settings.redis_patience, 3))
        self._sender = Sender(connection, self._backoff, common.loop, self._note_failure)
        self._random = Random()
        self._memory_cap = MemoryCap(settings.max_memory) if settings.max_memory else None
        self._memory_checked_at = 0.0
        self._max_jobs = settings.max_jobs or math.inf
        self.busy: set[Runner] = set()
        self._reports: deque[Runner] = deque()
        self._jobs_started = self._jobs_ended = self._list_number = self._jobs_on_list = 0
        self._fetch_size = 1  # Twice what the last fetch brought, so that idle workers get their share of a burst.
        self._is_sending = self._is_due = self._has_left = False
        self._expects_work = True
        self._said: bytes | None = None
        self._state = ""

    def report(self, runner: Runner) -> None:
        """From any thread."""
        self._reports.append(runner)
        if not self._is_due:
            self._is_due = True
            self._common.loop.call_soon_threadsafe(self.advance, context=self._common.context)

    def wake(self) -> None:
        """The master has seen a job, or wants this worker to leave. It waits for a word in answer."""
        self._expects_work, self._said = True, None
        self.advance()

    def advance(self) -> None:
        with exit_on_error():
            self._is_due = False
            if not (self._is_sending or self._has_left):
                self._send_next()
            if self._slot.table.halted and self._may_leave():
                self._has_left = True
                self._on_end()

    def _may_leave(self) -> bool:
        if self._sender.is_failing:  # What is done and not acknowledged, the master settles from the table.
            return all(runner.has_ended for runner in self.busy)
        return not (self.busy or self._is_sending)

    def _note_failure(self) -> None:
        if not self._has_left:
            self._show("waiting for Redis")
            self.advance()

    def _send_next(self) -> None:
        if not self._client.is_open:
            return self._open_session()
        runners, room = self._take_reports()
        fetches = bool(runners or self._expects_work) and self._has_room(room)
        if not (runners or fetches):
            return self._say_whether_it_has_room()
        reports = Reports(runners, self._client.number + 1)
        fetch = self._next_fetch(room) if fetches else Fetch(b"", (), 0, admits=False)
        parts = {"refunds": reports.refunds, "asks": reports.asks, "frees": reports.frees, "settled": reports.settled}
        sent = self._client.next_exchange(SIDE_BY_SIDE, fetch, **parts)
        self._is_sending = True
        self._expects_work &= not fetches
        return self._sender.send(partial(self._client.send, exchange=sent), partial(self._hear, reports, fetches))

    def _take_reports(self) -> tuple[list[Runner], dict[Kind, int]]:
        """Also gives the room that there will be, once Redis has been told."""
        runners: list[Runner] = []
        size, work, ending = 0, 0, dict.fromkeys(self._pools, 0)
        while self._reports and work < _MOST_SETTLED and size < _MOST_SETTLED_BYTES:
            runner = self._reports.popleft()
            if runner.request is None and not (runner.done or runner.succeeded or runner.endings):
                self._free_runner(runner)
                self._expects_work = True
                continue
            runners.append(runner)
            work += 1 if runner.done else _PLAIN_PER_RECORD if runner.succeeded else _PLAIN_PER_MOVE
            work += _PLAIN_PER_HOLDER if runner.holder else 0
            size += len(runner.text or b"") + (len(runner.request.value) if type(runner.request) is Move else 0)
            ending[runner.kind] += runner.request is None
        return runners, {kind: pool.room + ending[kind] for kind, pool in self._pools.items()}

    def _has_room(self, room: dict[Kind, int]) -> bool:
        return not self._slot.table.halted and any(room[kind] for kind in room if kind in self._kinds_in_use)

    def _next_fetch(self, room: dict[Kind, int]) -> Fetch:
        if weights := self._context.queues.weights:
            self._order = policy.weighted_order(weights, self._random)
        if self._jobs_on_list >= _JOBS_PER_LIST:
            self._list_number, self._jobs_on_list = self._list_number + 1, 0
        room["t"] = min(room["t"], _MOST_THREADS_STARTED)
        prefix, order = self._client.session.prefix(self._list_number), [self._queues[each] for each in self._order]
        most = int(min(self._fetch_size, self._max_jobs - self._jobs_started))
        return Fetch(prefix.encode(), order, most, admits=True, room=room)

    def _say_whether_it_has_room(self) -> None:
        if self._has_room({kind: pool.room for kind, pool in self._pools.items()}):
            self._say(HAS_ROOM if self.busy else IDLE)
        else:
            self._say(FOUND_WORK)

    def _say(self, word: bytes) -> None:
        if word != self._said:
            self._said = word
            self._channel.tell(word)
        self._show("idle" if word == IDLE else "finishing" if self._slot.table.halted else "busy")

    def _show(self, state: str) -> None:
        if state != self._state:
            self._state = state
            output.show_state(state)

    def _open_session(self) -> None:
        """The runs go on meanwhile. The session keeps their jobs and permits, and gives back any others."""
        holding = [runner for runner in self.busy if runner.text is not None]
        serials, holders = {runner.serial for runner in holding}, {runner.holder for runner in holding if runner.holder}
        kept = [job for job in self._slot.table.jobs() if job.serial in serials]
        self._jobs_on_list = _JOBS_PER_LIST  # So that a job which comes back is not taken for its earlier run's.

        def hear(_: None) -> None:
            self._is_sending, self._expects_work = False, True
            self.advance()

        self._is_sending = True
        self._sender.send(lambda connection: self._client.open(connection, (), kept, holders), hear)

    def _hear(self, reports: Reports, has_fetched: bool, reply: Reply | None) -> None:
        if self._has_left:
            return
        with exit_on_error():
            if reply is None:
                for runner in reports.runners:
                    runner.row.note_sent(0)
                    if isinstance(runner.request, Move):
                        runner.request.how.is_repeat = True
                self._reports.extendleft(reversed(reports.runners))
            else:
                self._backoff.reset()
                self._settle(reports, reply)
                if has_fetched:
                    self._start(reply)
            self._is_sending = False
            self.advance()

    def _settle(self, reports: Reports, reply: Reply) -> None:
        for runner in reports.leaving:
            self._free_runner(runner)
        for runner, answer in zip(reports.moving, reply.answers, strict=True):
            move, runner.request = runner.request, None
            if not isinstance(move, Move):
                self._free_runner(runner)
                continue
            if move.how.to == "suspects":
                self._channel.tell(SUSPECT_WAITS)
            runner.text = runner.holder = None
            runner.resume(answer)
        for runner, (ask, _), given in zip(reports.asking, reports.asks, reply.verdicts, strict=True):
            verdict = self._client.verdict(ask.needs, given)
            may_hold = ask.needs.limits and (verdict == "go" or isinstance(verdict, Refused))
            runner.request, runner.holder, runner.has_unused_permits = None, ask.holder if may_hold else None, False
            runner.resume(verdict)
        if self._memory_cap and self._jobs_ended and time.monotonic() > self._memory_checked_at + _MEMORY_CHECK_PAUSE:
            self._memory_checked_at = time.monotonic()
            if not self._slot.table.halted and self._memory_cap.is_exceeded(self._jobs_ended):
                self._slot.table.halt()

    def _free_runner(self, runner: Runner) -> None:
        runner.row.free()
        del runner.done[:], runner.succeeded[:], runner.endings[:]
        runner.text = runner.holder = None
        self.busy.remove(runner)
        self._pools[runner.kind].put_back(runner)
        self._jobs_ended += 1

    def _start(self, reply: Reply) -> None:
        jobs, most = reply.jobs, self._context.settings.prefetch
        self._fetch_size = min(max(2 * len(jobs), 1), most, JOBS_PER_SCRIPT if reply.admitted else most)
        if not jobs:
            return
        self._expects_work = True
        self._say(FOUND_WORK)
        self._jobs_started += len(jobs)
        self._jobs_on_list += len(jobs)
        if self._jobs_started >= self._max_jobs:
            self._slot.table.halt()
        queue, letters = self._order[reply.source], reply.admitted or NOT_ADMITTED * len(jobs)
        place = self._client.session.place(queue, self._list_number)
        for position, (text, kind, letter) in enumerate(zip(jobs, reply.kinds, letters, strict=True)):
            runner = self._pools["c" if kind == "c" else "t"].take()
            self.busy.add(runner)
            runner.text, runner.place, runner.admitted, runner.has_ended = text, place, letter, False
            runner.has_unused_permits = letter == ADMITTED_WITH_PERMITS
            if runner.has_unused_permits:
                runner.holder = fetch_holder(self._client.number, position)
            shown = text if len(text) <= LONGEST_SHOWN else _abridged(text)
            runner.serial = runner.row.hold(text, queue, self._list_number, shown)
            runner.start(text)
