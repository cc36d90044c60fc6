"""One thread that talks to Redis for any number of coroutines, and sends together whatever has piled up."""

import asyncio
import contextvars
import functools
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from forkfetch.api import running
from forkfetch.producer.polls import Polls
from forkfetch.producer.requests import Ask, Enqueue, ForEach, Request, Watch, wake
from forkfetch.protocol import notes, status
from forkfetch.protocol.enqueue import CHUNK_BYTES, MAX_CHUNK, PreparedJob, enqueue_each
from forkfetch.protocol.status import PENDING, Report
from forkfetch.redis.errors import StoreError, Unavailable
from forkfetch.redis.pool import Pool

R = TypeVar("R", bound=Request)

THREAD_NAME = "forkfetch-multiplexer"

_LONGEST_IDLE = 0.1  # Well within the time that a worker gives the threads of a job that timed out.
_SIGNALS = signal.valid_signals()


def _bundles(requests: list[R]) -> Iterator[list[R]]:
    """Each bundle takes one round trip. A large request goes alone, and so gets more time."""
    bundle: list[R] = []
    size = 0
    for request in requests:
        if bundle and (len(bundle) == MAX_CHUNK or size + request.size > CHUNK_BYTES):
            yield bundle
            bundle, size = [], 0
        if request.is_wanted:
            bundle.append(request)
            size += request.size
    if bundle:
        yield bundle


def _future() -> "asyncio.Future[None]":
    return asyncio.get_running_loop().create_future()


class Multiplexer:
    """For one process. Its thread runs only while there are requests."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.pid = os.getpid()
        # Not a SimpleQueue, whose get() can wait for ever when its timeout is very short.
        self._inbox: deque[Request] = deque()
        self._has_news = threading.Event()
        self._serving = threading.Lock()
        self._polls = Polls()

    async def enqueue(self, job: PreparedJob) -> bytes:
        """The jid that kept the job out, or b""."""
        return cast(bytes, await self._outcome(Enqueue(job, size=len(job.text), waiter=_future())))

    async def ask(self, for_each: ForEach, item: object, size: int = 0) -> Any:
        return await self._outcome(Ask(for_each, item, size=size, waiter=_future()))

    async def watch(self, jid: str, began: float, seconds: float) -> Report:
        """The job's report, once it has ended or after `seconds`. Polls slow down as `began` recedes."""
        jid.encode()  # One that cannot be sent must fail here, and not its whole bundle.
        return cast(Report, await self._outcome(Watch(jid, began, time.monotonic() + seconds, waiter=_future())))

    def watch_from_thread(self, jid: str, began: float, seconds: float) -> None:
        """Return once the job has ended, or after `seconds`."""
        answered = threading.Event()
        request = Watch(jid, began, time.monotonic() + seconds, waiter=answered)
        try:
            self._submit(request)
            if answered.wait(seconds):
                request.result()
        finally:
            request.has_left = True

    async def _outcome(self, request: Request) -> Any:
        try:
            self._submit(request)
            await cast("asyncio.Future[None]", request.waiter)
        finally:
            request.has_left = True
        return request.result()

    def _submit(self, request: Request) -> None:
        self._inbox.append(request)
        if not self._has_news.is_set():
            self._has_news.set()
        if not self._serving.locked():
            run = functools.partial(self._run, threading.get_native_id())
            thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
            contextvars.Context().run(thread.start)  # It works for every job, so it inherits the context of none.

    def _run(self, starter: int) -> None:
        if threading.get_native_id() != starter:  # Under gevent this is a greenlet, and the mask is its starter's too.
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # One that came here would not interrupt a job's sleep.
        # A request that came just as the lock was released has started no thread, so look again.
        while self._inbox and self._serving.acquire(blocking=False):
            try:
                while self._serve():
                    pass
            finally:
                self._serving.release()

    def _serve(self) -> bool:
        """One round. False if there was nothing to do, and nothing is waited for."""
        due = self._polls.next_due()
        requests = self._take(min(max(due - time.monotonic(), 0), _LONGEST_IDLE))
        for bundle in _bundles([request for request in requests if isinstance(request, Enqueue)]):
            self._send(bundle)
        asks = [request for request in requests if isinstance(request, Ask)]
        for for_each in {ask.for_each for ask in asks}:
            for alike in _bundles([ask for ask in asks if ask.for_each is for_each]):
                self._answer(alike)
        for request in requests:
            if isinstance(request, Watch):
                self._polls.add(request)
        if watches := self._polls.take_due(time.monotonic(), MAX_CHUNK):
            self._poll(watches)
        return bool(requests) or due < math.inf

    def _take(self, seconds: float) -> list[Request]:
        if not self._inbox:
            self._has_news.wait(seconds)
        self._has_news.clear()
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def _send(self, bundle: list[Enqueue]) -> None:
        jobs = [request.job for request in bundle]
        outcomes: dict[int, bytes | StoreError] = {}
        failure = None
        try:
            self.pool.check_wait(bundle[-1].due)
            if unique := [position for position, job in enumerate(jobs) if job.options and job.may_be_duplicate]:
                try:
                    running.acknowledge_finished()
                except StoreError as error:  # The other jobs do not depend on it.
                    outcomes.update(dict.fromkeys(unique, error))
            self.pool.use(enqueue_each, jobs, outcomes)
        except Exception as error:
            failure = error
        for position, request in enumerate(bundle):
            request.outcome = outcomes.get(position, failure)
        wake(bundle)

    def _answer(self, asks: list[Ask]) -> None:
        try:
            self.pool.check_wait(asks[-1].due)
            send = self.pool.use if asks[0].for_each is notes.add_to_each else self.pool.read
            outcomes = send(asks[0].for_each, [ask.item for ask in asks])
        except Exception as error:
            outcomes = [error] * len(asks)
        for ask, outcome in zip(asks, outcomes, strict=True):
            ask.outcome = outcome
        wake(asks)

    def _poll(self, watches: list[Watch]) -> None:
        outcomes: Sequence[Report | Exception]
        try:
            self.pool.check_wait(watches[-1].due)
            running.acknowledge_finished()
            outcomes = self.pool.read(status.read_each, [watch.jid for watch in watches])
        except Exception as error:
            outcomes = [error] * len(watches)
        now, answered = time.monotonic(), []
        for watch, outcome in zip(watches, outcomes, strict=True):
            is_away = isinstance(outcome, Unavailable)
            if now < watch.until and (is_away or (isinstance(outcome, Report) and outcome.status in PENDING)):
                self._polls.repeat(watch, now, redis_is_away=is_away)
            else:
                watch.outcome = outcome
                answered.append(watch)
        wake(answered)
