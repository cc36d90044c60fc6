"""The master's one loop."""

import contextlib
import math
import selectors
import time

from forkfetch.errors import ConfigError
from forkfetch.master.children import Forker
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.heartbeat import Heartbeat
from forkfetch.master.probes import Probes
from forkfetch.master.queue_watchers import QueueWatchers
from forkfetch.master.recovery import Recovery
from forkfetch.master.resurrector import Resurrector
from forkfetch.master.signals import Signals
from forkfetch.master.workers import Workers
from forkfetch.runtime.logs import log
from forkfetch.runtime.output import show_state
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.store import registry, schedule, server
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import Demoted, Misconfigured, StoreError

BUSY_TICK = 0.02
IDLE_TICK = 1.0
RECONNECT_PAUSE = 0.1
LAST_TRY_SECONDS = 2.0  # How long a stopping master waits for Redis to take its jobs back.


class Supervisor:
    def __init__(
        self,
        context: ProcessContext,
        signals: Signals,
        forker: Forker,
        embedded: EmbeddedServer | None,
        probes: Probes | None,
    ) -> None:
        self.context = context
        self.master_state = context.shared.master_state
        self.signals = signals
        self.forker = forker
        self.embedded = embedded
        self.probes = probes
        # poll() keeps no state in the kernel, so a child can let go of its copy without touching ours.
        self.selector = selectors.PollSelector()
        self.selector.register(signals.read_end, selectors.EVENT_READ, signals.drain)
        self.connection = Connection(context.address, timeout=context.settings.redis_patience)
        self.workers = Workers(context, forker, self.selector)
        self.watchers = QueueWatchers(context, self.workers, self.selector)
        self.heartbeat = Heartbeat(context, signals)
        self.recovery = Recovery(context)
        self.resurrector = Resurrector(context, forker)
        forker.close_in_child += [self.connection.close, self.watchers.close]
        self.server_checked = False
        self.failures = 0
        self.retry_at = 0.0
        self.next_look = 0.0
        self.drained = False
        self.state = ""

    def run(self) -> None:
        try:
            while self.signals.stop_asked_at is None and not self.drained:
                self.turn()
            self.wind_down()
        finally:
            self.kill_children()
            self.hand_back()

    def turn(self) -> None:
        self.master_state.last_turn = time.monotonic()
        self.forker.collect_orphans()
        if self.probes is not None:
            self.probes.tend()
        if self.signals.quiet and not self.master_state.quiet:
            log.info("Quiet: finishing the running jobs, and fetching no more.")
            self.stop_fetching()
        for worker in self.workers.all:
            worker.collect_exit()
            worker.enforce_timeout()
        wake_at = self.talk_to_redis()  # After the exits, so that a dead worker's job goes back at once.
        if self.master_state.registered and not self.master_state.quiet:
            self.workers.start_missing()
        if self.server_checked and not self.master_state.stopping:
            self.resurrector.tend()
        self.show_state()
        self.wait(wake_at)

    def wait(self, wake_at: float) -> None:
        if self.master_state.stopping and not self.workers.working():
            return
        now = time.monotonic()
        supervised = [self.resurrector.supervised, *(worker.supervised for worker in self.workers.all)]
        restarts = (
            supervised.restart_at
            for supervised in supervised
            if supervised.child is None and supervised.restart_at > now
        )
        wake_at = min(wake_at, now + (BUSY_TICK if self.workers.working() else IDLE_TICK), *restarts)
        for key, _ in self.selector.select(max(wake_at - now, 0)):
            key.data()

    def talk_to_redis(self) -> float:
        """The first call that fails ends the round, so signals wait for one deadline at most. Returns when to go on."""
        if time.monotonic() < self.retry_at:
            return self.retry_at
        try:
            wake_at = self.do_redis_duties()
        except StoreError as error:
            self.lose_redis(error)
            return self.retry_at
        if self.failures > 1:
            log.warning("Redis at %s is back.", self.context.address)
        if self.failures:  # Redis may be back with older data, and so with jobs on a sleeping worker's lists.
            for worker in self.workers.all:
                worker.wake()
        self.failures = 0
        return wake_at

    def do_redis_duties(self) -> float:
        connection, now = self.connection, time.monotonic()
        if not self.server_checked:
            if risk := server.eviction_risk(server.check(connection, self.context.identity, self.context.queues.names)):
                log.warning("%s", risk)
            self.server_checked = True
        if self.watchers.any_broke() or now >= self.heartbeat.due_at:
            self.workers.settle_strays(connection, self.heartbeat.beat(connection))
            self.master_state.registered = True
        self.workers.settle(connection)
        for worker in self.workers.working():
            worker.release_slow_fetch(connection)
        if self.master_state.stopping:
            return self.heartbeat.due_at
        if now >= self.recovery.due_at:
            self.recovery.check_peers(connection)
        watchers_due = math.inf if self.master_state.quiet else self.watchers.tend()
        return min(self.heartbeat.due_at, self.recovery.due_at, watchers_due, self.look_for_the_end())

    def look_for_the_end(self) -> float:
        """Under --burst. Returns when to look again."""
        if not self.context.settings.burst:
            return math.inf
        if any(worker.cannot_boot for worker in self.workers.all):
            raise ConfigError("Workers keep failing before their first job, so --burst would never end. See the log.")
        now = time.monotonic()
        resting = all(worker.idle for worker in self.workers.all)
        if self.master_state.quiet:
            self.drained = not self.workers.working()
        elif resting and not self.recovery.awaiting_verdict and now >= self.next_look:
            self.drained = not schedule.backlog(self.connection, self.context.queues.names)
            self.next_look = now + 0.1
        return now if self.drained else now + 0.1

    def lose_redis(self, error: StoreError) -> None:
        if isinstance(error, Misconfigured) and not self.server_checked:
            raise ConfigError(str(error)) from None
        self.failures += 1
        self.heartbeat.due_at = 0
        self.retry_at = 0
        if isinstance(error, Demoted):
            self.watchers.close()
        if self.failures > 1:  # One failure may be no more than a connection that the server timed out.
            self.master_state.registered = False
            self.watchers.close()
            self.retry_at = time.monotonic() + RECONNECT_PAUSE
            if self.embedded is not None:
                self.embedded.ensure_running()
        if self.failures == 2:
            news = "Lost Redis" if self.server_checked else "Cannot reach Redis"
            log.warning("%s at %s, and waiting for it: %s", news, self.context.address, error)

    def show_state(self) -> None:
        if self.master_state.stopping or self.master_state.quiet:
            state = "stopping" if self.master_state.stopping else "quiet"
        else:
            state = "running" if self.master_state.registered else "waiting for Redis"
        if state != self.state:
            self.state = state
            show_state(state)

    def stop_fetching(self) -> None:
        self.master_state.quiet = True
        self.heartbeat.due_at = 0
        self.watchers.close()
        for worker in self.workers.all:
            worker.halt()

    def wind_down(self) -> None:
        timeout = self.context.settings.shutdown_timeout
        deadline = (self.signals.stop_asked_at or time.monotonic()) + timeout
        log.info("Stopping: running jobs have %g s to finish.", timeout)
        self.master_state.stopping = True
        self.stop_fetching()
        self.resurrector.supervised.stop()
        while self.workers.working() and time.monotonic() < deadline and not self.signals.hurry:
            self.turn()

    def kill_children(self) -> None:
        self.resurrector.supervised.stop()
        for worker in self.workers.all:
            worker.collect_exit()  # One that died by itself just now has still crashed.
            worker.kill("shutdown")
        for worker in self.workers.all:
            if worker.supervised.child is not None:
                worker.supervised.child.stop()
                worker.collect_exit()

    def hand_back(self) -> None:
        """Only now that no worker is alive: a live one might still finish the job that is being requeued."""
        self.watchers.close()
        deadline, requeued = time.monotonic() + LAST_TRY_SECONDS, 0
        with self.connection as connection:
            while self.server_checked:
                if self.embedded is not None:  # A signal to every process stops it too.
                    self.embedded.ensure_running()
                with contextlib.suppress(StoreError):
                    requeued += self.workers.settle(connection)
                    self.workers.settle_strays(connection, self.heartbeat.beat(connection))
                    if registry.unregister(connection, self.context.identity, only_if_silent=False):
                        break
                if time.monotonic() > deadline:
                    log.warning("Redis is away, so the jobs held here wait for the next master to recover them.")
                    break
                time.sleep(RECONNECT_PAUSE)
        if requeued:
            log.info("Re-queued %d unfinished jobs.", requeued)
        log.info("Stopped.")
