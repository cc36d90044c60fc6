"""A runner carries one job after another through the same steps as any worker, on a thread or in a greenlet.

Those steps block. Where one would, the runner is suspended until the event loop has its answer.
"""

import asyncio
import contextlib
import os
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context
from dataclasses import dataclass, field
from types import CoroutineType
from typing import Any, ClassVar, Protocol

from greenlet import getcurrent, greenlet

from forkfetch._fast import Executor, Run, SingleRun
from forkfetch.logs.logger import log
from forkfetch.producer.client import Client
from forkfetch.protocol.exchange import NOT_ADMITTED, Kind, Success
from forkfetch.protocol.header import Limit
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.places import Place
from forkfetch.system._table import Mark, Row
from forkfetch.system.shared_state import MasterState
from forkfetch.worker.concurrent import _steps
from forkfetch.worker.concurrent.settling import ConcurrentAdmission, ConcurrentOutcomes
from forkfetch.worker.event_loop import as_cancellation, jobs_error
from forkfetch.worker.outcomes import log_start, log_success
from forkfetch.worker.result_waits import ResultWaits


@dataclass(eq=False)
class Spawned:
    """The processes of one run."""

    branch: int
    pids: set[int] = field(default_factory=set)  # Those that it started itself.
    killed: set[int] = field(default_factory=set)  # Until it has waited for them.
    eldest_killed: set[int] = field(default_factory=set)  # Those that were killed, and whose parents were not.
    awaited: set[int] = field(default_factory=set)  # It was waiting for their end, so the app has not kept them.


class _Leftovers(Protocol):
    def note_interrupted(self, runner: "Runner", run: Run) -> None: ...
    async def end(self, runner: "Runner", run: Run) -> None: ...
    async def kill_own_processes(self, runner: "Runner") -> None: ...


@dataclass
class Common:
    """What the runners of one worker share. `report` hands the dispatcher a runner that has a request, or has ended."""

    client: Client
    loop: asyncio.AbstractEventLoop
    context: Context
    master_state: MasterState
    admission: ConcurrentAdmission
    outcomes: ConcurrentOutcomes
    leftovers: _Leftovers
    result_waits: ResultWaits
    default_timeout: float
    logs_each_job: bool
    report: Callable[["Runner"], None] = field(init=False)
    plans: dict[str, Any] = field(default_factory=dict)
    idle_greenlets: list[greenlet] = field(default_factory=list)
    to_loop: Callable[[], Any] = field(default_factory=lambda: getcurrent().switch)


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Round our own code. A worker that went on without one of its parts would hold its jobs for good."""
    try:
        yield
    except BaseException:
        log.exception("This worker cannot go on.")
        os._exit(1)


async def _awaiting(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class Runner(ABC):
    """To its job's steps it is the worker, and the driver too."""

    __slots__ = (
        "_common", "_run", "_steps", "_task", "_timeout", "admitted", "done", "endings", "executor", "has_ended",
        "has_unused_permits", "holder", "on_timeout", "place", "request", "row", "serial", "spawned", "succeeded",
        "tasks", "text", "thread",
    )  # fmt: skip

    kind: ClassVar[Kind]

    def __init__(self, common: Common, row: Row) -> None:
        self._common, self.row = common, row
        self.done: list[bytes] = []
        self.succeeded: list[Success] = []
        self.endings: list[Move] = []
        self.executor = Executor(
            common.client, row, self.wait, admission=common.admission.for_driver(self), host=self,
            default_timeout=common.default_timeout, plans=common.plans,
        )  # fmt: skip
        self._run = SingleRun(self.executor, self, common.outcomes.for_driver(self))
        if common.logs_each_job:
            self.executor.on_start, self._run.on_success = log_start, log_success
        self.text: bytes | None = None  # Of its job, until that has left the working list.
        self.place: Place
        self.serial = 0
        self.request: Needs | Move | None = None  # What it is suspended for.
        self.admitted = NOT_ADMITTED  # By its fetch.
        self.holder: str | None = None  # Of its job's permits.
        self.has_unused_permits = self.has_ended = False
        self.tasks: set[asyncio.Task[Any]] | None = None  # Those that its run has started.
        self.spawned: Spawned | None = None
        self.thread: threading.Thread | None = None
        self.on_timeout: Callable[[], None] | None = None  # Its run may set one, which must neither block nor raise.
        self._task: asyncio.Task[Any] | None = None
        self._steps: _steps.JobSteps | None = None
        self._timeout: BaseException | None = None

    @abstractmethod
    def start(self, text: bytes) -> None:
        """From the loop, as `resume` is."""

    @abstractmethod
    def resume(self, value: object) -> None: ...

    @abstractmethod
    def _suspend(self) -> Any: ...

    @abstractmethod
    def _on_the_loop(self, action: Callable[[Any], None], argument: object) -> None: ...

    def _finish(self, succeeded: bool | None) -> None:
        if succeeded:
            self.row.finish(Mark.DONE)
        self._run.forget_run()
        self.tasks, self.spawned, self.on_timeout, self.has_ended = None, None, None, True
        self._common.report(self)

    def _ask(self, request: Needs | Move) -> Any:
        self.request = request
        self._common.report(self)
        return self._suspend()

    @property
    def has_permits(self) -> bool:
        return self.holder is not None

    def use_fetched_permits(self) -> bool:
        had_them, self.has_unused_permits = self.has_unused_permits, False
        return had_them

    def keep_result(self, result: bytes) -> bool:
        return self.row.keep_result(result)

    def admit(self, needs: Needs, text: bytes) -> Verdict | Limit:
        verdict: Verdict | Limit | Exception = self._ask(needs)
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    def move(self, move: Move) -> Answer:
        answer: Answer = self._ask(move)
        return answer

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        self._on_the_loop(self._start_task, awaitable)
        result, error = self._suspend()
        if error is not None:
            raise error
        return result

    def _start_task(self, awaitable: Awaitable[Any]) -> None:
        coroutine = awaitable if type(awaitable) is CoroutineType else _awaiting(awaitable)
        self._steps = _steps.JobSteps(coroutine, self.serial, self._end_task)
        self._task = asyncio.Task(self._steps, loop=self._common.loop)

    def _end_task(self, result: object, error: BaseException | None) -> None:
        outcome = result, None if error is None else jobs_error(error, self._timeout)
        self._steps = self._task = self._timeout = None
        self.resume(outcome)

    def cancel_for_timeout(self) -> None:
        """From the loop. Plain code on a thread is left to see `stopping`."""
        if self.on_timeout is not None:
            self.on_timeout()
        if (run := self.executor.current) is None:
            return
        self._common.leftovers.note_interrupted(self, run)
        if self._task is not None and self._steps is not None:
            self._steps.timeout = self._timeout = as_cancellation(run.interruption())
            self._task.cancel()

    def interrupt(self) -> None:
        """From a signal handler, while its run blocks the loop."""
        if self._task and asyncio.current_task(self._common.loop) is not self._task:  # In one that the job started.
            self._common.loop.call_soon_threadsafe(self._cancel_if_running, self._task)
        if (run := self.executor.current) is not None:
            self._common.loop.call_soon_threadsafe(self._common.leftovers.note_interrupted, self, run)
            raise run.interruption()

    def _cancel_if_running(self, task: object) -> None:
        if task is self._task:
            self.cancel_for_timeout()

    def end_leftovers(self, run: Run, error: BaseException | None) -> None:
        if run.timed_out:
            self.wait(self._common.leftovers.end(self, run))
        elif self._common.master_state.quiet:  # As when it raises Requeue because the master is stopping.
            self.wait(self._common.leftovers.kill_own_processes(self))

    @property
    def result_waits(self) -> ResultWaits:
        return self._common.result_waits

    @property
    def is_late(self) -> bool:
        return self.row.interrupted and self._task is None  # A task is told by its cancellation.

    @property
    def stopping(self) -> bool:
        return bool(self._common.master_state.stopping) or self.row.interrupted

    def report_progress(self, run: Run, done: float, total: float) -> None:
        if run is self.executor.current:
            self.row.report_progress(done, total)


class CoroutineRunner(Runner):
    """It borrows a greenlet for the steps before its job and for those after. Plain middleware keeps one throughout."""

    __slots__ = ("_greenlet",)

    kind = "c"

    def __init__(self, common: Common, row: Row) -> None:
        super().__init__(common, row)
        self._greenlet: greenlet | None = None

    def start(self, text: bytes) -> None:
        self._borrow_greenlet(CoroutineRunner._begin, text)

    def resume(self, value: Any) -> None:
        if self._greenlet is None:
            self._borrow_greenlet(CoroutineRunner._end, value)
        else:
            _steps.switch_to(self._greenlet, value, self.serial)

    def _begin(self, text: bytes) -> None:
        if (succeeded := self._run.begin(text, self.place.queue or "", self.admitted, self._start_task)) is not None:
            self._finish(succeeded)

    def _end(self, outcome: tuple[object, BaseException | None]) -> None:
        self._finish(self._run.end(*outcome))

    def _borrow_greenlet(self, step: Callable[[Any, Any], None], argument: object) -> None:
        if idle := self._common.idle_greenlets:
            self._greenlet = idle.pop()
        else:
            self._greenlet = greenlet(_serve_runners)
            self._greenlet.gr_context = self._common.context.copy()
        _steps.switch_to(self._greenlet, (step, self, argument), self.serial)

    def _suspend(self) -> Any:
        return self._common.to_loop()

    def _on_the_loop(self, action: Callable[[Any], None], argument: object) -> None:
        action(argument)


def _serve_runners(call: tuple[Callable[[Any, Any], None], CoroutineRunner, object]) -> None:
    common, own = call[1]._common, getcurrent()
    with exit_on_error():
        while True:
            call[0](call[1], call[2])
            call[1]._greenlet = None
            del call  # Or an idle greenlet would keep a payload.
            common.idle_greenlets.append(own)
            call = common.to_loop()


class ThreadRunner(Runner):
    __slots__ = ("_inbox",)

    kind = "t"

    def __init__(self, common: Common, row: Row) -> None:
        super().__init__(common, row)
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        name = f"forkfetch-job-{row.number}"
        self.thread = threading.Thread(target=common.context.copy().run, args=(self._work,), name=name)
        self.thread.start()

    def _work(self) -> None:
        with exit_on_error():
            while True:
                text = self._inbox.get()
                _steps.set_running(self.serial)
                self._finish(self._run.begin(text, self.place.queue or "", self.admitted, None))
                del text

    def start(self, text: bytes) -> None:
        self._inbox.put(text)

    def resume(self, value: object) -> None:
        self._inbox.put(value)

    def _suspend(self) -> Any:
        return self._inbox.get()

    def _on_the_loop(self, action: Callable[[Any], None], argument: object) -> None:
        self._common.loop.call_soon_threadsafe(action, argument)


class RunnerPool:
    """The runner that ended last is used first, so that few threads hold connections when there is little to do."""

    def __init__(self, size: int, make: Callable[[], Runner]) -> None:
        self.size = self.room = size
        self._make = make
        self._idle: list[Runner] = []

    def fill(self) -> None:
        self._idle = [self._make() for _ in range(self.size)][::-1]

    def take(self) -> Runner:
        self.room -= 1
        return self._idle.pop() if self._idle else self._make()

    def put_back(self, runner: Runner) -> None:
        self.room += 1
        self._idle.append(runner)
