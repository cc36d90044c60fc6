"""A Redis, masters that are restarted as a process manager would, and their producers, each behind a proxy."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaos import logs, remains, terms
from chaos.history import History, MasterLife
from chaos.launcher import Launcher
from chaos.terms import Kind, Setup
from forkfetch.admin import Admin
from harness.cluster import Cluster, InCluster, Node
from harness.fleet import COMMAND, MasterProcess, title
from harness.proxy import Proxy
from harness.servers import RedisServer
from harness.waiting import wait_for

DRAIN_SECONDS = 25
SLOWEST_DRAIN = 100  # Jobs a second.
LOOK_EVERY = 0.1

# Redis writes the file before it replies, and only Redis is killed, never the machine: so this is as safe as `always`.
_PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "8mb")
_ORDERED_FLAGS = ("--workers", 1, "--queues", terms.ORDERED_QUEUE, "--prefetch", terms.ORDERED_PREFETCH)


@dataclass
class Host:
    """A place for one master. While it is `afflicted`, it gets no second fault that keeps it from Redis."""

    proxy: Proxy
    master: MasterProcess
    life: MasterLife
    afflicted: bool = False
    identity: bytes | None = None  # Once its master has registered.

    def serves(self, kind: Kind) -> bool:
        return (self.life.serves_ordered, self.life.setup.flows) == (kind in terms.IN_ORDER, kind in terms.FLOWS)

    def children(self, role: str) -> list[psutil.Process]:
        """Without the forks that jobs make, which have their worker's title but lead no process group."""
        found = []
        for child in self.master.children(role):
            with contextlib.suppress(ProcessLookupError):
                found += [child] if os.getpgid(child.pid) == child.pid else []
        return found


def _give_time(condition: Callable[[], object], seconds: float) -> None:
    """For what the checker reports if it never comes true."""
    with contextlib.suppress(AssertionError):
        wait_for(condition, timeout=seconds)


class Stage:
    def __init__(
        self, folder: Path, *, setups: Sequence[Setup], mutant: str | None = None, on_cluster: bool = False
    ) -> None:
        """Each setup gets a host. One more host serves the ordered queue, and some host must run cron's ticks."""
        self.launcher = Launcher(folder, mutant, terms.NAMESPACE if on_cluster else "")
        self.setups = [*setups, *([Setup()] if all(setup.flows for setup in setups) else []), Setup()]
        self.history = History()
        self.cluster = Cluster(folder / "cluster") if on_cluster else None
        self.hosts: list[Host] = []
        self.producers: list[MasterProcess] = []
        self.flows_producer: MasterProcess | None = None
        self._masters: list[MasterProcess] = []
        self._exits: dict[int, float] = {}  # When each master did.
        self._cleanup = contextlib.ExitStack()
        self._next_look = 0.0
        self.keys_moved = 0

    def __enter__(self) -> "Stage":
        with self._cleanup:
            if self.cluster:
                self.server = InCluster(self._cleanup.enter_context(self.cluster), terms.NAMESPACE)
            else:
                self.server = self._cleanup.enter_context(RedisServer(self.launcher.folder / "redis", *_PERSISTENCE))
            self.redis = self.server.client()
            self._cleanup.callback(lambda: self.redis.close())
            self.producers_proxy = self._cleanup.enter_context(Proxy(self.server.port))
            self._cleanup.enter_context(self.launcher)
            for position in range(len(self.setups)):
                proxy = self._cleanup.enter_context(Proxy(self.server.port))
                self.hosts.append(Host(proxy, *self._start_master(proxy, position)))
            for host in self.hosts:
                host.master.wait_until_idle(1 if host.life.serves_ordered else terms.WORKERS)
            self.history.ticks.began = wait_for(lambda: remains.cron_began(self.redis, self.launcher.journal), "cron")
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start_master(self, proxy: Proxy, position: int) -> tuple[MasterProcess, MasterLife]:
        setup, serves_ordered = self.setups[position], position == len(self.setups) - 1
        life = MasterLife(len(self.history.masters), setup, serves_ordered)
        flags = _ORDERED_FLAGS if serves_ordered else setup.flags
        self.history.masters[life.number] = life
        command = (
            COMMAND, "--heartbeat-ttl", terms.HEARTBEAT_TTL, "--max-crashes", terms.MAX_CRASHES,
            "--shutdown-timeout", terms.SHUTDOWN_TIMEOUT, "--reaper-interval", 0.5, *flags,
            "chaos.flows.jobs" if setup.flows else "chaos.mix",
        )  # fmt: skip
        master = self.launcher.start("master", life.number, proxy.url, *command, setup=setup, piped=True)
        self._masters.append(master)
        threading.Thread(target=self._note_exit, args=(master.pid, life.number), daemon=True).start()
        return master, life

    def _note_exit(self, pid: int, number: int) -> None:
        """On a busy machine `tend` comes round seconds later, which would count against the master."""
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            self._exits[number] = time.monotonic()

    def start_producers(self, seed: int, jobs: int, seconds: float, kinds: Collection[Kind]) -> None:
        """Two, of which only the first enqueues ordered jobs, and a third for workflows."""
        if flows := [kind.name for kind in kinds if kind in terms.FLOWS]:
            flows_command = sys.executable, "-m", "chaos.flows.producer", seed, -(-jobs // terms.JOBS_FOR_EACH_FLOW)
            self.flows_producer = self.launcher.start(
                "producer", 2, self.producers_proxy.url, *flows_command, seconds, *flows
            )
            self.producers.append(self.flows_producer)
        kinds = [kind for kind in kinds if kind not in terms.FLOWS]
        shares = [share for share in (kinds, [kind for kind in kinds if kind not in terms.IN_ORDER]) if share]
        for number, share in enumerate(shares):
            arguments = f"{seed}/{number}", number * 10**9, -(-jobs // len(shares)), seconds
            command = sys.executable, "-m", "chaos.producer", *arguments, *(kind.name for kind in share)
            self.producers.append(self.launcher.start("producer", number, self.producers_proxy.url, *command))

    @property
    def producing(self) -> bool:
        return any(producer.popen.poll() is None for producer in self.producers)

    def pending(self) -> int:
        return remains.pending(self.redis)

    def reshard(self, target: Node, pause: float) -> None:
        """With a `pause` while the slot's keys are on two nodes."""
        assert self.cluster is not None
        began = time.monotonic()
        self.keys_moved += self.cluster.move(terms.NAMESPACE, target, lambda: time.sleep(pause))
        self.redis.close()
        self.redis = self.server.client()
        self.note_outage(began)

    def note_outage(self, began: float) -> None:
        for host in self.hosts:
            host.life.outages.append((began, time.monotonic()))

    def tell_to_stop(self, host: Host) -> None:
        host.life.told_to_stop_at = min(host.life.told_to_stop_at, time.monotonic())
        host.master.signal(signal.SIGTERM)

    def tend(self) -> None:
        """Replace the masters that have exited, and look at the others' heartbeats."""
        for position, host in enumerate(self.hosts):
            # The ordered queue's next master must not fetch ahead of the jobs that the last one held.
            if self._has_exited(host) and not (
                host.life.serves_ordered and host.master.pid in remains.registered(self.redis)
            ):
                outages = host.life.outages
                (host.master, host.life), host.identity = self._start_master(host.proxy, position), None
                host.life.outages += [outage for outage in outages if outage[1] > time.monotonic()]
        if time.monotonic() > self._next_look:
            self._look_at_heartbeats()
            self._next_look = time.monotonic() + LOOK_EVERY

    def _look_at_heartbeats(self) -> None:
        registered = remains.registered(self.redis)
        for host in self.hosts:
            host.identity, life, now = host.identity or registered.get(host.master.pid), host.life, time.monotonic()
            if (
                host.identity
                and now < min(life.killed_at, life.told_to_stop_at)
                and not self.redis.exists(host.identity)
            ):
                life.seen_silent_at.append(now)

    def _has_exited(self, host: Host) -> bool:
        life, status = host.life, host.master.popen.poll()
        if status is not None and life.exited_at == math.inf:
            life.exited_at = self._exits.get(life.number) or time.monotonic()
            if not (life.killed_at < life.exited_at or (status == 0 and life.told_to_stop_at < life.exited_at)):
                self.history.mishaps.append(f"master {life.number} has exit status {status}")
        return status is not None

    def drain(self) -> None:
        """Wait until no job is pending and every dead master is recovered. What stops draining is left over."""
        with Admin(self.server.url, namespace=self.server.namespace or None) as admin:
            for name in terms.SCHEDULES:
                admin.unschedule(name)
        deadline, fewest = math.inf, math.inf
        while time.monotonic() < deadline:
            if (pending := self.pending()) < fewest - SLOWEST_DRAIN * DRAIN_SECONDS:  # A long run has a long backlog.
                deadline, fewest = (
                    time.monotonic() + DRAIN_SECONDS + min(pending / SLOWEST_DRAIN, DRAIN_SECONDS),
                    pending,
                )
            self.tend()
            lives = [host.life for host in self.hosts]
            steady = all(min(life.killed_at, life.told_to_stop_at) == math.inf for life in lives)
            pids = {host.master.pid for host in self.hosts}
            if steady and not pending and remains.registered(self.redis).keys() == pids:
                return
            time.sleep(0.1)

    def finish(self) -> History:
        """Stop the fleet, and gather what it did and what it left."""
        history = self.history
        time.sleep(terms.RATE_PERIOD)  # The last rate permit lapses by itself,
        _give_time(lambda: not self.redis.exists("forkfetch:unique-locks"), 5)  # as does the last until_expired lock.
        history.ticks.stopped_at = time.monotonic()
        for host in self.hosts:
            self.tell_to_stop(host)
        wait_for(lambda: sum(map(self._has_exited, self.hosts)) == len(self.hosts), "the masters to stop")
        history.mishaps += [f"see {producer.log_path}" for producer in self.producers if producer.wait()]
        _give_time(lambda: not self.launcher.processes(), 1)
        history.survivors = [f"{process.pid}: {title(process)}" for process in self.launcher.processes()]
        self.launcher.kill(*self._masters)  # So that the journal and the logs are whole.
        for master, life in zip(self._masters, history.masters.values(), strict=True):
            master.pipe.ended.wait(5)
            life.taken_for_frozen = logs.frozen_workers(master.log)
            history.mishaps += [f"{master.log_path}: {line}" for line in logs.errors(master.log)]
        history.read_journal(self.launcher.journal)
        remains.gather(self.redis, history)
        return history
