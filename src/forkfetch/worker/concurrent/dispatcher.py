"""What to ask of Redis next, and who gets each part of its answer. All of it but `report` runs on the loop."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random

from forkfetch.api import notices
from forkfetch.logs import output
from forkfetch.protocol import exchange_many, policy
from forkfetch.protocol.exchange_many import Failed, Fetch, Kind, Reply, Request
from forkfetch.protocol.limits import Start
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import encode, readable
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, Unavailable
from forkfetch.system._runs import LONGEST_SHOWN, MOST_RUNS
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import WorkerSlot
from forkfetch.worker.backoff import Backoff
from forkfetch.worker.channel import FOUND_WORK, HAS_ROOM, IDLE, SUSPECT_WAITS, Channel
from forkfetch.worker.concurrent.exchange import Exchange
from forkfetch.worker.concurrent.runners import Common, Runner, RunnerPool, exit_on_error
from forkfetch.worker.concurrent.sender import Sender
from forkfetch.worker.memory_cap import MemoryCap

_MOST_SETTLED = 1000  # In one exchange, which Redis runs without a break.
_PLAIN_PER_MOVE = 5  # An admission, or an ending that is more than a removal, counts as so many.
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
        jobs += [notices.definition_for(registry)] if any(map(registry.heard, jobs)) else []
        async_names = [job.name for job in jobs if job.is_async]
        of_both_forms = [job.name for job in jobs if job.async_form]
        self._script = exchange_many.script_for(async_names, of_both_forms, registry.payload_limits)
        self._kinds_in_use = {"c"} if async_names or of_both_forms else set()
        if len(async_names) < len(jobs) or not async_names:
            self._kinds_in_use.add("t")
        self._session = context.session(slot.serial)
        self._positions = {name: position for position, name in enumerate(context.queues.names)}
        self._backoff = Backoff(slot.state)
        connection = Connection(context.address, timeout=max(settings.redis_patience, 3))
        self._sender = Sender(connection, self._backoff, common.loop, self._note_failure)
        self._random = Random()
        self._memory_cap = MemoryCap(settings.max_memory) if settings.max_memory else None
        self._memory_checked_at = 0.0
        self._max_jobs = settings.max_jobs or math.inf
        self.busy: set[Runner] = set()
        self._reports: deque[Runner] = deque()
        self._jobs_started = self._jobs_ended = self._number = self._last_serial = 0
        self._fetch_size = 1  # Twice what the last fetch brought, so that idle workers get their share of a burst.
        self._has_session = self._is_sending = self._is_due = self._has_left = False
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
        if not self._has_session:
            return self._resume()
        runners, room = self._take_reports()
        fetch = self._next_fetch(room) if runners or self._expects_work else None
        if not runners and fetch is None:
            return self._say_whether_it_has_room()
        self._number += 1
        session = self._session
        request = Request(session.identity, session.serial, session.prefix, self._number, fetch=fetch)
        exchange = Exchange(request, runners, session, self._last_serial - len(self.busy) // 2 * MOST_RUNS)
        self._is_sending = True
        if fetch is not None:
            self._expects_work = False
        send = partial(exchange_many.send, script=self._script, request=request, payloads=exchange.payloads)
        return self._sender.send(send, partial(self._hear, exchange))

    def _take_reports(self) -> tuple[list[Runner], dict[Kind, int]]:
        """Also gives the room that there will be, once Redis has been told."""
        runners: list[Runner] = []
        size, work, ending = 0, 0, dict.fromkeys(self._pools, 0)
        while self._reports and work < _MOST_SETTLED and size < _MOST_SETTLED_BYTES:
            runner = self._reports.popleft()
            if runner.request is None and not (runner.done or runner.endings):
                self._release(runner)
                self._expects_work = True
                continue
            runners.append(runner)
            work += 1 if runner.done else _PLAIN_PER_MOVE
            size += len(runner.text or b"")
            ending[runner.kind] += runner.request is None
        return runners, {kind: pool.room + ending[kind] for kind, pool in self._pools.items()}

    def _has_room(self, room: dict[Kind, int]) -> bool:
        return not self._slot.table.halted and any(room[kind] for kind in room if kind in self._kinds_in_use)

    def _next_fetch(self, room: dict[Kind, int]) -> Fetch | None:
        if not self._has_room(room):
            return None
        queues = self._context.queues
        order = queues.names
        if queues.weights:
            order = tuple(order[position] for position in policy.weighted_order(queues.weights, self._random))
        room["t"] = min(room["t"], _MOST_THREADS_STARTED)
        return Fetch(order, int(min(self._fetch_size, self._max_jobs - self._jobs_started)), room)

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

    def _resume(self) -> None:
        """The runs go on meanwhile. Redis is told which jobs they have, and takes back the rest."""
        self._number += 1
        running = [runner.text for runner in self.busy if runner.text is not None]
        holding = [self._session.holder(runner.row.number) for runner in self.busy if runner.has_permits]
        number = self._number

        def resume(connection: Connection) -> bool:
            if not (is_open := self._session.resume(connection, number, running, holding)):
                self._backoff.pause(Unavailable("this master is not registered"))
            return is_open

        def hear(is_open: bool | None) -> None:
            self._has_session, self._is_sending, self._expects_work = bool(is_open), False, True
            self.advance()

        self._is_sending = True
        self._sender.send(resume, hear)

    def _hear(self, exchange: Exchange, answer: tuple[Reply, list[bytes]] | None) -> None:
        if self._has_left:
            return
        with exit_on_error():
            if answer is None:
                self._has_session = False
                for runner in exchange.runners:
                    runner.row.note_sent(0)
                    runner.in_doubt = True
                self._reports.extendleft(reversed(exchange.runners))
            else:
                self._backoff.reset()
                self._settle(exchange, answer[0])
                if exchange.request.fetch is not None:
                    self._start(*answer)
            self._is_sending = False
            self.advance()

    def _settle(self, exchange: Exchange, reply: Reply) -> None:
        for runner in exchange.removed:
            self._release(runner)
        for runner, answer in zip(exchange.moved, reply.answers, strict=True):
            move, runner.request = runner.request, None
            if not isinstance(move, Move):
                self._release(runner)
                continue
            if move.how.to == "suspects":
                self._channel.tell(SUSPECT_WAITS)
            runner.text, runner.has_permits = None, False
            runner.resume(Answer.IN_DOUBT if answer is Answer.GONE and runner.in_doubt else answer)
        for runner, verdict in zip(exchange.admitted, reply.verdicts, strict=True):
            start, runner.request, runner.in_doubt = runner.request, None, False
            assert isinstance(start, Start)
            is_failure = isinstance(verdict, Failed)
            runner.has_permits = (verdict == "go" or is_failure) and any(not limit.per for limit in start.limits)
            if isinstance(verdict, Failed):
                runner.resume(Refused(f"Redis could not admit it: {self._script.locate(verdict.failure)}"))
            else:
                runner.resume(verdict)
        if self._memory_cap and self._jobs_ended and time.monotonic() > self._memory_checked_at + _MEMORY_CHECK_PAUSE:
            self._memory_checked_at = time.monotonic()
            if not self._slot.table.halted and self._memory_cap.is_exceeded(self._jobs_ended):
                self._slot.table.halt()

    def _release(self, runner: Runner) -> None:
        runner.row.free()
        runner.done.clear()
        runner.endings.clear()
        runner.text, runner.has_permits, runner.in_doubt = None, False, False
        self.busy.remove(runner)
        self._pools[runner.kind].put_back(runner)
        self._jobs_ended += 1

    def _start(self, reply: Reply, jobs: list[bytes]) -> None:
        self._fetch_size = min(max(2 * len(jobs), 1), self._context.settings.prefetch)
        if not jobs:
            return
        self._expects_work = True
        self._say(FOUND_WORK)
        self._jobs_started += len(jobs)
        if self._jobs_started >= self._max_jobs:
            self._slot.table.halt()
        position = self._positions[reply.queue]
        place = self._session.places[position]
        for text, kind in zip(jobs, reply.kinds, strict=True):
            runner = self._pools["c" if kind == "c" else "t"].take()
            self.busy.add(runner)
            shown = text if len(text) <= LONGEST_SHOWN else _abridged(text)
            runner.text, runner.place, runner.has_ended = text, place, False
            runner.serial = self._last_serial = runner.row.hold(text, position, shown)
            runner.start(text)
