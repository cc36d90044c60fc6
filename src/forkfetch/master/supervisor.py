"""The master's one loop."""

import contextlib
import math
import selectors
import time
from collections.abc import Callable

from forkfetch.errors import ConfigError
from forkfetch.logs import output
from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.cleanups import Cleanups
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.heartbeat import Heartbeat
from forkfetch.master.history_recorder import HistoryRecorder
from forkfetch.master.keeper import Keeper
from forkfetch.master.migration import Migration
from forkfetch.master.probes import Probes
from forkfetch.master.queue_watchers import QueueWatchers
from forkfetch.master.recovery import Recovery
from forkfetch.master.resurrector import Resurrector
from forkfetch.master.signals import Signals
from forkfetch.master.workers import Workers
from forkfetch.protocol import policy, registry, schedule, server
from forkfetch.redis import Connection
from forkfetch.redis.errors import Demoted, Misconfigured, StoreError
from forkfetch.system.duties import Duties
from forkfetch.system.process_context import ProcessContext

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
        keeper: Keeper,
        embedded: EmbeddedServer | None,
        probes: Probes | None,
    ) -> None:
        self.context = context
        self.master_state = context.shared.master_state
        self.signals = signals
        self.forker = forker
        self.keeper = keeper
        self.embedded = embedded
        self.probes = probes
        # poll() keeps no state in the kernel, so a child can let go of its copy without touching ours.
        self.selector = selectors.PollSelector()
        self.selector.register(signals.read_end, selectors.EVENT_READ, signals.drain)
        self.connection = Connection(context.address, timeout=context.settings.redis_patience)
        self.workers = Workers(context, forker, self.selector)
        self.cleanups = Cleanups(context, self.workers, forker)
        self.watchers = QueueWatchers(context, self.workers, self.selector)
        self.heartbeat = Heartbeat(context, signals)
        self.history = HistoryRecorder(context)
        self.recovery = Recovery(context, forker)
        self.migration = Migration(context, forker, self.recovery)
        self.resurrector = Resurrector(context, forker)
        forker.close_in_child += [self.connection.close, self.watchers.close]
        self.duties = Duties(context.shared.failing_in_master)
        self.wake_at = math.inf
        self.server_checked = False
        self.failures = 0
        self.retry_at = 0.0
        self.next_look = 0.0
        self.crashes_waited_for = 0
        self.drained = False
        self.state = ""

    def run(self) -> None:
        try:
            while self.signals.stop_asked_at is None and not self.drained:
                self.run_round()
            self.wind_down()
        finally:
            self.kill_children()
            self.hand_back()

    def run_round(self) -> None:
        """Each duty does a slice of its work at most, and says when it is due again."""
        self.master_state.last_round = time.monotonic()
        self.wake_at = math.inf
        self.perform("obeying signals", self.obey_signals)
        self.perform("watching the workers", self.workers.watch)
        self.perform("keeping the keeper", self.keeper.tend)
        if self.probes is not None:
            self.perform("serving --http", self.probes.tend)
        self.perform("moving large jobs", self.cleanups.child.tend)
        self.perform("recovering dead masters' jobs", self.recovery.child.tend)
        if not self.server_checked:
            self.perform("migrating the data", self.migration.child.tend)
        self.talk_to_redis()  # After the exits, so that a dead worker's job goes back at once.
        if self.master_state.registered and not (self.master_state.quiet or self.recovery.goes_first):
            self.perform("starting workers", self.workers.start_missing)
        if self.server_checked and not self.master_state.stopping:
            self.perform("keeping a housekeeper", self.resurrector.tend)
            self.perform("the housekeeper", self.resurrector.check)
        if self.context.settings.burst and any(worker.cannot_boot for worker in self.workers.all):
            raise ConfigError("Workers keep failing before their first job, so --burst would never end. See the log.")
        self.perform("showing the state", self.show_state)
        if self.workers.working() or not self.master_state.stopping:
            self.wait(BUSY_TICK if self.workers.working() else IDLE_TICK)

    def perform(self, name: str, duty: Callable[[], float | None]) -> None:
        self.wake_at = min(self.wake_at, self.duties.attempt(name, duty))

    def perform_in_redis(self, name: str, duty: Callable[[Connection], float | None]) -> None:
        """The heartbeat comes before each, so it is never late by more than one slice."""
        self.beat_if_due()
        self.perform(name, lambda: duty(self.connection))

    def wait(self, longest: float) -> None:
        self.perform("writing the log", output.write_some)
        for key, _ in self.selector.select(max(min(self.wake_at - time.monotonic(), longest), 0)):
            self.duties.attempt(f"listening on descriptor {key.fd}", key.data)

    def obey_signals(self) -> None:
        self.forker.collect_orphans()
        if self.signals.quiet and not self.master_state.quiet:
            log.info("Quiet: finishing the running jobs, and fetching no more.")
            self.stop_fetching()

    def talk_to_redis(self) -> None:
        """The first call that finds Redis away ends the round, so signals wait for one deadline at most."""
        if time.monotonic() >= self.retry_at:
            try:
                self.do_redis_duties()
            except StoreError as error:
                self.lose_redis(error)
            else:
                self.regain_redis()
        due_at = self.heartbeat.due_at if self.server_checked else self.migration.due_at
        self.wake_at = min(self.wake_at, self.retry_at if self.failures else due_at)

    def beat_if_due(self) -> None:
        if self.watchers.any_broke() or time.monotonic() >= self.heartbeat.due_at:
            self.cleanups.note_sessions(self.heartbeat.beat(self.connection))
            self.master_state.registered = True

    def settle(self) -> None:
        self.perform_in_redis("giving back dead workers' jobs", self.cleanups.settle_dead_workers)
        self.perform_in_redis("giving back stray jobs", self.cleanups.settle_strays)

    def do_redis_duties(self) -> None:
        if not self.server_checked:
            facts = server.check(self.connection, self.context.identity, self.context.queues.names)
            if not self.migration.is_done(self.connection):
                return
            if risk := server.eviction_risk(facts):
                log.warning("%s", risk)
            self.server_checked = True
        self.settle()
        self.perform_in_redis("releasing jobs behind a slow one", self.cleanups.settle_slow_fetches)
        self.perform_in_redis("reporting the running jobs", self.heartbeat.work_report.step)
        self.perform_in_redis("recording the history", self.history.step)
        if self.master_state.stopping:
            return
        self.perform_in_redis("looking for dead masters", self.recovery.check_peers)
        if not self.master_state.quiet:
            self.perform_in_redis("watching the queues", lambda _: self.watchers.tend())
        if self.context.settings.burst:
            self.perform_in_redis("looking for the end of --burst", self.check_if_drained)

    def check_if_drained(self, connection: Connection) -> float:
        now = time.monotonic()
        resting = self.workers.are_resting
        crashes = self.master_state.crashes + self.master_state.recovered_jobs
        if self.context.settings.is_concurrent and resting and crashes != self.crashes_waited_for:
            # A whole worker's jobs may have been put off for another's crash.
            self.crashes_waited_for, self.next_look = crashes, now + policy.LONGEST_CRASH_PAUSE
        if self.master_state.quiet:
            self.drained = not self.workers.working()
        elif resting and not self.recovery.awaiting_verdict and now >= self.next_look:
            self.drained = not schedule.backlog(connection, self.context.queues.names)
            self.next_look = now + 0.1
        return now if self.drained else now + 0.1

    def regain_redis(self) -> None:
        if self.failures > 1:
            log.warning("Redis at %s is back.", self.context.address)
        if self.failures:  # Redis may be back with older data, and so with jobs on a sleeping worker's lists.
            for worker in self.workers.all:
                worker.wake()
        self.failures = 0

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
                self.perform("starting the embedded server", self.embedded.ensure_running)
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
            output.show_state(state)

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
        self.stop_fetching()  # First, or a job that ends on seeing `stopping` would make room for another.
        self.master_state.stopping = True
        while self.workers.working() and time.monotonic() < deadline and not self.signals.hurry:
            self.run_round()

    def kill_children(self) -> None:
        self.resurrector.supervised.stop()
        self.recovery.child.supervised.stop()
        self.migration.child.supervised.stop()
        for worker in self.workers.all:
            worker.collect_exit()  # One that died by itself just now has still crashed.
            worker.kill("shutdown")
        for worker in self.workers.all:
            if worker.supervised.child is not None:
                worker.supervised.child.stop()
                worker.collect_exit()

    def hand_back(self) -> None:
        """Only now that no worker is alive: a live one might still finish the job that is being requeued."""
        self.master_state.stopping, self.cleanups.requeued = True, 0
        self.watchers.close()
        deadline, owed = time.monotonic() + LAST_TRY_SECONDS, self.cleanups.owed
        while self.server_checked and not self.has_left():
            if self.cleanups.owed < owed or self.cleanups.child.is_making_progress:
                deadline, owed = time.monotonic() + LAST_TRY_SECONDS, min(owed, self.cleanups.owed)
            if time.monotonic() > deadline:
                log.warning("Redis is away, so the jobs held here wait for the next master to recover them.")
                break
            self.wait(RECONNECT_PAUSE)
        else:
            self.finish_history()
        self.cleanups.child.supervised.stop()
        self.connection.close()
        if self.cleanups.requeued:
            log.info("Re-queued %d unfinished jobs.", self.cleanups.requeued)
        log.info("Stopped.")

    def finish_history(self) -> None:
        """Last of all, so that no job waits for it."""
        with contextlib.suppress(StoreError):
            self.history.finish(self.connection, time.monotonic() + LAST_TRY_SECONDS)

    def has_left(self) -> bool:
        """One more try at moving what the workers held, and then at unregistering."""
        self.wake_at = math.inf
        if self.embedded is not None:  # A signal to every process stops it too.
            self.embedded.ensure_running()
        self.perform("moving large jobs", self.cleanups.child.tend)
        with contextlib.suppress(StoreError):
            self.settle()
            if not self.cleanups.owed:
                self.heartbeat.due_at = 0  # For the last counts, and to hear of any stray session.
                self.settle()
            if not self.cleanups.owed:
                return registry.unregister(self.connection, self.context.identity, only_if_silent=False)
        return False
