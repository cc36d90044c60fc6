"""Waking idle workers. Redis can wait on one queue for each connection, so any beyond the first few are polled."""

import math
import selectors
import time
from functools import partial

from forkfetch.master.slices import SLICE_SECONDS
from forkfetch.master.workers import Workers
from forkfetch.protocol import policy
from forkfetch.protocol.queue_watch import BLOCK_SECONDS, QueueWatch, look_for_job, wait_for_job, wait_for_lanes
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError, Unavailable
from forkfetch.system.process_context import ProcessContext

LONGEST_PAUSE = 1.0
MOST_WAITED_ON = 20
POLLING_PAUSE = 0.05
ALONE_FOR = 60.0


class QueueWatcher:
    def __init__(self, group: "QueueWatchers", request: bytes, pause: float = 0) -> None:
        """`pause` follows an answer that there is no job."""
        self.pause = pause
        connection = Connection(group.context.address, timeout=group.context.settings.redis_patience)
        self.watch = QueueWatch(connection, request)
        self.group, self.workers, self.selector = group, group.workers, group.selector
        self.listening: int | None = None
        self.due_at = 0.0  # When to arm it or, once armed, to give up on its reply.
        self.losses = 0
        self.broke = False

    def tend(self) -> float:
        """Arm it if it is time. Returns when to call again."""
        if time.monotonic() < self.due_at:
            return self.due_at
        if self.listening is not None:
            self.close()
        self._arm()
        return self.due_at

    def _arm(self) -> None:
        try:
            self.listening = self.watch.arm()
        except StoreError as error:
            self._wake_blindly(error)
        else:
            self.selector.register(self.listening, selectors.EVENT_READ, self._hear)
            self.due_at = time.monotonic() + self.watch.longest_wait

    def close(self) -> None:
        self._stop_listening()
        self.watch.connection.close()

    def _stop_listening(self) -> None:
        if self.listening is not None:
            self.selector.unregister(self.listening)
            self.listening = None

    def _hear(self) -> None:
        self._stop_listening()
        self.due_at = 0
        try:
            has_job = self.watch.hear()
        except StoreError as error:
            self._wake_blindly(error)
            return
        if not has_job:
            self.due_at = time.monotonic() + self.pause
            return
        self.group.note_job_from(self)
        if worker := self.workers.next_to_wake():
            worker.wake(self._answered)
            self.due_at = time.monotonic() + LONGEST_PAUSE  # Until it answers, the same job would ring again.

    def _answered(self, found_work: bool | None) -> None:
        """If it found work, arming at once wakes the next worker for whatever is left."""
        self.losses = 0 if found_work else self.losses + 1
        if self.listening is None:
            self._pause_after_losses(policy.doubling(self.losses, first=0.002, most=LONGEST_PAUSE))

    def _pause_after_losses(self, seconds: float) -> None:
        self.due_at = time.monotonic() + seconds

    def _wake_blindly(self, error: StoreError) -> None:
        """Where Redis refuses the watch, as when it is full, a worker looks once a second."""
        self.broke = isinstance(error, Unavailable)
        self.due_at = time.monotonic() + LONGEST_PAUSE
        if worker := self.workers.next_to_wake():
            worker.wake(lambda found_work: self._answered(True) if found_work else None)


class ListWatcher(QueueWatcher):
    """For one queue. While all jobs come from that, an idle worker watches in its place, and so needs no waking."""

    def __init__(self, group: "QueueWatchers", position: int) -> None:
        super().__init__(group, wait_for_job(group.context.address.keys, group.context.queues.names[position]))
        self.position = position

    def _arm(self) -> None:
        if self.group.is_only_source(self) and (worker := self.workers.next_to_watch()):
            self.due_at = time.monotonic() + self.watch.longest_wait
            worker.watch_queue(self.position, partial(self._watched, time.monotonic()), self.due_at)
        else:
            super()._arm()

    def _watched(self, since: float, found_work: bool | None) -> None:
        if found_work or (found_work is not None and time.monotonic() < since + BLOCK_SECONDS):
            self.group.note_job_from(self)
            self._answered(found_work)
        elif self.listening is None:
            self.due_at = 0


class LaneWatcher(QueueWatcher):
    """One for all the queues. One whose lanes cannot be fetched from, as when it is paused, must not mask others."""

    def __init__(self, group: "QueueWatchers") -> None:
        self._request_for = partial(wait_for_lanes, group.context.address.keys, group.context.queues.names)
        super().__init__(group, self._request_for())

    def _hear(self) -> None:
        self.watch.request = self._request_for()
        super()._hear()

    def _pause_after_losses(self, seconds: float) -> None:
        self.watch.request, self.due_at = self._request_for(seconds), 0


class QueueWatchers:
    def __init__(self, context: ProcessContext, workers: Workers, selector: selectors.BaseSelector) -> None:
        self.context, self.workers, self.selector = context, workers, selector
        names = context.queues.names
        self.all = [*(ListWatcher(self, at) for at in range(len(names[:MOST_WAITED_ON]))), LaneWatcher(self)]
        if others := names[MOST_WAITED_ON:]:
            self.all.append(QueueWatcher(self, look_for_job(context.address.keys, others), POLLING_PAUSE))
        self._last_source: QueueWatcher | None = None
        self._mixed_until = 0.0

    def note_job_from(self, watcher: QueueWatcher) -> None:
        if self._last_source not in (None, watcher):
            self._mixed_until = time.monotonic() + ALONE_FOR
        self._last_source = watcher

    def is_only_source(self, watcher: QueueWatcher) -> bool:
        """A worker that watches one queue has to reconnect to serve another, so that must be rare."""
        return watcher is self._last_source and time.monotonic() > self._mixed_until

    def tend(self) -> float:
        """Returns when to call again. If one breaks, the heartbeat comes next and tells whether Redis is away."""
        due_at, ends_at = math.inf, time.monotonic() + SLICE_SECONDS
        for position, watcher in enumerate(self.all if self.workers.next_to_wake() else (), 1):
            due_at = min(due_at, watcher.tend())
            if watcher.broke or time.monotonic() > ends_at:
                self.all = self.all[position:] + self.all[:position]  # The next slice starts with the rest.
                return 0
        return due_at

    def any_broke(self) -> bool:
        """Whether a connection was cut since the last call: the first sign that Redis is away."""
        broken = [watcher for watcher in self.all if watcher.broke]
        for watcher in broken:
            watcher.broke = False
        return bool(broken)

    def close(self) -> None:
        for watcher in self.all:
            watcher.close()
            watcher.due_at = 0
