"""The faults, and dealing them at random."""

import math
import signal
import time
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import get_args

import psutil

from chaos import terms
from chaos.stage import Host, Stage
from harness.fleet import send
from harness.proxy import Mishap

Undo = Callable[[], object]


class NotNow(Exception):
    """The fault has no target at this moment."""


class Faults:
    """The seed fixes which faults come in which order. Their timing, and so their targets, vary from run to run."""

    def __init__(self, stage: Stage, seed: int) -> None:
        self.stage = stage
        self.order = Random(seed)
        self.random = Random(f"{seed}/targets")
        self.dealt: Counter[str] = Counter()
        self._undos: list[tuple[float, Undo]] = []
        weights = {
            self.kill_worker: 6, self.kill_master: 2, self.kill_tree: 2, self.kill_housekeeper: 2,
            self.stop_child: 3, self.stop_master: 1, self.stop_tree: 1, self.term_master: 3,
            self.cut_connections: 5, self.silence_connections: 2, self.lose_or_delay_message: 6,
            self.disturb_producers: 2, self.restart_redis: 1, self.flush_scripts: 3, self.fill_memory: 1,
        }  # fmt: skip
        # Dealt from a shuffled deck, so that even a short run has every kind.
        self._cards = [fault for fault, weight in weights.items() for _ in range(weight)]
        self._deck: list[Callable[[], None]] = []

    def deal(self) -> None:
        """Deal the next fault, unless it has to wait for a target."""
        self._deck = self._deck or self.order.sample(self._cards, len(self._cards))
        try:
            self._deck[-1]()
        except NotNow:
            return
        self.dealt[self._deck.pop().__name__.replace("_", " ")] += 1

    def heal_what_is_due(self) -> bool:
        """True if any fault still lasts."""
        now = time.monotonic()
        due = [undo for moment, undo in self._undos if moment <= now]
        self._undos = [(moment, undo) for moment, undo in self._undos if moment > now]
        for undo in due:
            undo()
        return bool(self._undos)

    def _after(self, seconds: float, undo: Undo) -> None:
        self._undos.append((time.monotonic() + seconds, undo))

    def _duration(self) -> float:
        """One in three is long enough for a master to be taken for dead."""
        return terms.HEARTBEAT_TTL * (1.7 if self.random.random() < 1 / 3 else self.random.uniform(0.03, 0.3))

    def _host(self, *, unafflicted: bool = False) -> Host:
        hosts = [host for host in self.stage.hosts if not (unafflicted and host.afflicted)]
        hosts = [host for host in hosts if host.life.killed_at == math.inf and host.master.descendants()]
        if not hosts:
            raise NotNow
        return self.random.choice(hosts)

    def _child(self, host: Host, role: str) -> psutil.Process:
        if not (children := host.master.children(role)):
            raise NotNow
        return self.random.choice(children)

    def _afflict(self, host: Host, seconds: float, undo: Undo) -> None:
        """Its master, and any that replaces it meanwhile, is without Redis from now until `undo` has run."""
        began, host.afflicted = time.monotonic(), True
        host.life.outages.append((began, math.inf))

        def end() -> None:
            undo()
            host.afflicted = False
            for life in self.stage.history.masters.values():
                life.outages = [(at, time.monotonic() if at == began else until) for at, until in life.outages]

        self._after(seconds, end)

    def kill_worker(self) -> None:
        host = self._host()
        worker = self._child(host, "worker")
        host.life.killed_workers.add(worker.pid)
        send(worker, signal.SIGKILL)

    def kill_housekeeper(self) -> None:
        send(self._child(self._host(), "housekeeper"), signal.SIGKILL)

    def _doomed_host(self) -> Host:
        host = self._host()
        self.stage.watch_children(host)
        host.life.killed_at = time.monotonic()
        return host

    def kill_master(self) -> None:
        self._doomed_host().master.signal(signal.SIGKILL)

    def kill_tree(self) -> None:
        self._doomed_host().master.kill_tree()

    def term_master(self) -> None:
        self.stage.tell_to_stop(self._host())

    @staticmethod
    def _stop(processes: list[psutil.Process]) -> Undo:
        for process in processes:
            send(process, signal.SIGSTOP)
        return lambda: [send(process, signal.SIGCONT) for process in processes]

    def stop_child(self) -> None:
        child = self._child(self._host(), self.random.choice(["worker", "worker", "housekeeper"]))
        self._after(self._duration(), self._stop([child]))

    def stop_master(self) -> None:
        host = self._host(unafflicted=True)
        self._afflict(host, self._duration(), self._stop([host.master.process]))

    def stop_tree(self) -> None:
        host = self._host(unafflicted=True)
        self._afflict(host, self._duration(), self._stop([host.master.process, *host.master.descendants()]))

    def cut_connections(self) -> None:
        self._host().proxy.cut()

    def silence_connections(self) -> None:
        host = self._host(unafflicted=True)
        host.proxy.silence()
        self._afflict(host, self._duration(), host.proxy.restore)

    def lose_or_delay_message(self) -> None:
        """The next request that carries a job or asks for one: an acknowledgement, an admission, a move or a fetch."""
        marker = self.random.choice(
            [b'"jid"', b'"to":', b'"to":"retry"', b'"to":"front"', b'"admit":', b"forkfetch:working:"]
        )
        host, mishap = self._host(), self.random.choice(get_args(Mishap))
        trap = host.proxy.set_trap(mishap, marker)

        def watch() -> None:
            if not trap.sprung.is_set():
                if time.monotonic() < give_up_at:
                    return self._after(0, watch)
                self.dealt["lose or delay message"] -= 1
                return trap.release()
            host.life.outages.append((time.monotonic(), time.monotonic()))  # It may be the master's own.
            return self._after(self._duration(), trap.release)

        give_up_at = time.monotonic() + terms.HEARTBEAT_TTL
        watch()

    def disturb_producers(self) -> None:
        proxy = self.stage.producers_proxy
        if self.random.random() < 0.5:
            proxy.cut()
        else:
            proxy.set_trap("lost reply", b'"jid"')

    def restart_redis(self) -> None:
        began = time.monotonic()
        self.stage.server.restart()
        self.stage.redis.connection_pool.disconnect()
        for host in self.stage.hosts:
            host.life.outages.append((began, time.monotonic()))

    def flush_scripts(self) -> None:
        self.stage.redis.script_flush()

    def fill_memory(self) -> None:
        """By lowering the limit below what Redis holds, so that no draining ends it early."""
        self.stage.redis.config_set("maxmemory", 1)
        self._after(self.random.uniform(0.2, 2), lambda: self.stage.redis.config_set("maxmemory", 0))
