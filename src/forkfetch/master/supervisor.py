"""The master's one loop."""

import contextlib
import math
import selectors
import time

from forkfetch.errors import ConfigError
from forkfetch.master.children import Nursery
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.heartbeat import Heartbeat
from forkfetch.master.probes import Probes
from forkfetch.master.queue_watchers import Doorbells
from forkfetch.master.recovery import Recovery
from forkfetch.master.resurrector import Resurrector
from forkfetch.master.signals import Signals
from forkfetch.master.workers import Workers
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import Crew, show_state
from forkfetch.store import registry, schedule, server
from forkfetch.store.connection.connection import Demoted, Link, Misconfigured, StoreError

BUSY_TICK = 0.02
IDLE_TICK = 1.0
RECONNECT_PAUSE = 0.1
LAST_TRY_SECONDS = 2.0  # How long a stopping master waits for Redis to take its jobs back.


class Supervisor:
    def __init__(
        self, crew: Crew, signals: Signals, nursery: Nursery, embedded: EmbeddedServer | None, probes: Probes | None
    ) -> None:
        self.crew = crew
        self.vitals = crew.board.vitals
        self.signals = signals
        self.nursery = nursery
        self.embedded = embedded
        self.probes = probes
        # poll() keeps no state in the kernel, so a child can let go of its copy without touching ours.
        self.selector = selectors.PollSelector()
        self.selector.register(signals.read_end, selectors.EVENT_READ, signals.drain)
        self.link = Link(crew.address, timeout=crew.settings.redis_patience)
        self.workers = Workers(crew, nursery, self.selector)
        self.doorbells = Doorbells(crew, self.workers, self.selector)
        self.heartbeat = Heartbeat(crew, signals)
        self.recovery = Recovery(crew)
        self.resurrector = Resurrector(crew, nursery)
        nursery.close_in_child += [self.link.close, self.doorbells.close]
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
        self.vitals.last_turn = time.monotonic()
        self.nursery.reap_orphans()
        if self.probes is not None:
            self.probes.tend()
        if self.signals.quiet and not self.vitals.quiet:
            log.info("Quiet: finishing the running jobs, and fetching no more.")
            self.stop_fetching()
        for worker in self.workers.all:
            worker.reap()
            worker.enforce_timeout()
        wake_at = self.talk_to_redis()  # After reaping, so that a dead worker's job goes back at once.
        if self.vitals.registered and not self.vitals.quiet:
            self.workers.start_missing()
        if self.server_checked and not self.vitals.stopping:
            self.resurrector.tend()
        self.show_state()
        self.wait(wake_at)

    def wait(self, wake_at: float) -> None:
        if self.vitals.stopping and not self.workers.working():
            return
        now = time.monotonic()
        posts = [self.resurrector.post, *(worker.post for worker in self.workers.all)]
        refills = (post.refill_at for post in posts if post.child is None and post.refill_at > now)
        wake_at = min(wake_at, now + (BUSY_TICK if self.workers.working() else IDLE_TICK), *refills)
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
            log.warning("Redis at %s is back.", self.crew.address)
        if self.failures:  # Redis may be back with older data, and so with jobs on a sleeping worker's lists.
            for worker in self.workers.all:
                worker.wake()
        self.failures = 0
        return wake_at

    def do_redis_duties(self) -> float:
        link, now = self.link, time.monotonic()
        if not self.server_checked:
            if risk := server.eviction_risk(server.check(link)):
                log.warning("%s", risk)
            self.server_checked = True
        if self.doorbells.any_broke() or now >= self.heartbeat.due_at:
            self.workers.settle_strays(link, self.heartbeat.beat(link))
            self.vitals.registered = True
        self.workers.settle(link)
        for worker in self.workers.working():
            worker.relieve(link)
        if self.vitals.stopping:
            return self.heartbeat.due_at
        if now >= self.recovery.due_at:
            self.recovery.sweep(link)
        doorbells_due = math.inf if self.vitals.quiet else self.doorbells.tend()
        return min(self.heartbeat.due_at, self.recovery.due_at, doorbells_due, self.look_for_the_end())

    def look_for_the_end(self) -> float:
        """Under --burst. Returns when to look again."""
        if not self.crew.settings.burst:
            return math.inf
        if any(worker.cannot_boot for worker in self.workers.all):
            raise ConfigError("Workers keep failing before their first job, so --burst would never end. See the log.")
        now = time.monotonic()
        resting = all(worker.idle for worker in self.workers.all)
        if self.vitals.quiet:
            self.drained = not self.workers.working()
        elif resting and not self.recovery.awaiting_verdict and now >= self.next_look:
            self.drained = not schedule.backlog(self.link, self.crew.queues.names)
            self.next_look = now + 0.1
        return now if self.drained else now + 0.1

    def lose_redis(self, error: StoreError) -> None:
        if isinstance(error, Misconfigured) and not self.server_checked:
            raise ConfigError(str(error)) from None
        self.failures += 1
        self.heartbeat.due_at = 0
        self.retry_at = 0
        if isinstance(error, Demoted):
            self.doorbells.close()
        if self.failures > 1:  # One failure may be no more than a connection that the server timed out.
            self.vitals.registered = False
            self.doorbells.close()
            self.retry_at = time.monotonic() + RECONNECT_PAUSE
            if self.embedded is not None:
                self.embedded.ensure_running()
        if self.failures == 2:
            news = "Lost Redis" if self.server_checked else "Cannot reach Redis"
            log.warning("%s at %s, and waiting for it: %s", news, self.crew.address, error)

    def show_state(self) -> None:
        if self.vitals.stopping or self.vitals.quiet:
            state = "stopping" if self.vitals.stopping else "quiet"
        else:
            state = "running" if self.vitals.registered else "waiting for Redis"
        if state != self.state:
            self.state = state
            show_state(state)

    def stop_fetching(self) -> None:
        self.vitals.quiet = True
        self.heartbeat.due_at = 0
        self.doorbells.close()
        for worker in self.workers.all:
            worker.halt()

    def wind_down(self) -> None:
        timeout = self.crew.settings.shutdown_timeout
        deadline = (self.signals.stop_asked_at or time.monotonic()) + timeout
        log.info("Stopping: running jobs have %g s to finish.", timeout)
        self.vitals.stopping = True
        self.stop_fetching()
        self.resurrector.post.stop()
        while self.workers.working() and time.monotonic() < deadline and not self.signals.hurry:
            self.turn()

    def kill_children(self) -> None:
        self.resurrector.post.stop()
        for worker in self.workers.all:
            worker.reap()  # One that died by itself just now has still crashed.
            worker.kill("shutdown")
        for worker in self.workers.all:
            if worker.post.child is not None:
                worker.post.child.stop()
                worker.reap()

    def hand_back(self) -> None:
        """Only now that no worker is alive: a live one might still finish the job that is being requeued."""
        self.doorbells.close()
        deadline, requeued = time.monotonic() + LAST_TRY_SECONDS, 0
        with self.link as link:
            while self.server_checked:
                if self.embedded is not None:  # A signal to every process stops it too.
                    self.embedded.ensure_running()
                with contextlib.suppress(StoreError):
                    requeued += self.workers.settle(link)
                    self.workers.settle_strays(link, self.heartbeat.beat(link))
                    if registry.unregister(link, self.crew.identity, only_if_silent=False):
                        break
                if time.monotonic() > deadline:
                    log.warning("Redis is away, so the jobs held here wait for the next master to recover them.")
                    break
                time.sleep(RECONNECT_PAUSE)
        if requeued:
            log.info("Re-queued %d unfinished jobs.", requeued)
        log.info("Stopped.")
