"""The faults, and dealing them at random."""

import contextlib
import math
import signal
import time
from collections import Counter
from collections.abc import Callable, Collection
from random import Random
from typing import get_args

import psutil

from chaos import terms
from chaos.history import Freeze
from chaos.stage import Host, Stage
from forkfetch.protocol.keys import LEAST_ALLOWANCE
from harness.fleet import is_running, send
from harness.proxy import Mishap
from harness.waiting import wait_for

Undo = Callable[[], object]

# Each is a method of Faults.
WEIGHTS = {
    "kill_worker": 6, "kill_master": 2, "kill_tree": 2, "kill_housekeeper": 2, "kill_keeper": 1,
    "stop_child": 3, "stop_master": 1, "stop_tree": 1, "term_master": 3,
    "cut_connections": 5, "silence_connections": 2, "lose_or_delay_message": 6, "add_latency": 3, "block_log": 3,
    "disturb_producers": 2, "restart_redis": 1, "flush_scripts": 3, "fill_memory": 3,
}  # fmt: skip
ON_CLUSTER = {"reshard": 6}
_IN_MESSAGES = (
    b"all done", b'"succeeded":', b'"jid"', b'"to":', b'"to":"retry"', b'"to":"front"', b'"asks":', b'"frees":',
    b"forkfetch:working:",
)  # fmt: skip


class NotNow(Exception):
    """The fault has no target at this moment."""


def _workers_with_processes(host: Host) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [worker for worker in host.children("worker") if worker.children()]
    return []


class Faults:
    """The seed fixes which faults come in which order. Their timing, and so their targets, vary from run to run."""

    def __init__(self, stage: Stage, seed: int, names: Collection[str], hosts: list[Host]) -> None:
        self.stage = stage
        self.hosts = hosts
        self.order = Random(seed)
        self.random = Random(f"{seed}/targets")
        self.dealt: Counter[str] = Counter()
        self._undos: list[tuple[float, Undo]] = []
        self._blocked: set[int] = set()  # The masters whose logs are.
        # Dealt from a shuffled deck, so that even a short run has every kind.
        self._cards = [getattr(self, name) for name in names for _ in range((WEIGHTS | ON_CLUSTER)[name])]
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
        return terms.LONGEST_FAULT if self.random.random() < 1 / 3 else self.random.uniform(0.1, 0.9)

    def _host(self, suits: Callable[[Host], object] = lambda host: True) -> Host:
        """Any that suits. Finding a host's children is slow, so it looks no further than it must."""
        for host in self.random.sample(self.hosts, len(self.hosts)):
            if host.life.killed_at == math.inf and suits(host) and any(map(host.children, ("worker", "housekeeper"))):
                return host
        raise NotNow

    def _victim(self, suits: Callable[[Host], object] = lambda host: True) -> Host:
        """Half the time, one whose job has started processes, since chance alone would seldom hit one."""
        if self.random.random() < 0.5:
            with contextlib.suppress(NotNow):
                return self._host(lambda host: suits(host) and _workers_with_processes(host))
        return self._host(suits)

    def _unafflicted_host(self) -> Host:
        return self._victim(lambda host: not host.afflicted)

    def _child(self, host: Host, role: str) -> psutil.Process:
        if not (children := host.children(role)):
            raise NotNow
        return self.random.choice(children)

    def _afflict(self, host: Host, seconds: float, undo: Undo, began: float | None = None) -> None:
        """Its master, and any that replaces it meanwhile, is without Redis from now or `began` until `undo` runs."""
        began, host.afflicted = began or time.monotonic(), True
        host.life.outages.append((began, math.inf))

        def end() -> None:
            undo()
            host.afflicted = False
            for life in self.stage.history.masters.values():
                life.outages = [(at, time.monotonic() if at == began else until) for at, until in life.outages]

        self._after(seconds, end)

    def kill_worker(self) -> None:
        self._kill_worker_of(self._victim())

    def _kill_worker_of(self, host: Host) -> None:
        worker = self.random.choice(_workers_with_processes(host) or [self._child(host, "worker")])
        host.life.killed_workers[worker.pid] = time.monotonic()
        send(worker, signal.SIGKILL)

    def kill_housekeeper(self) -> None:
        host = self._host()
        send(self._child(host, "housekeeper"), signal.SIGKILL)
        host.life.killed_housekeepers.append(time.monotonic())

    def kill_keeper(self) -> None:
        keeper = self._child(self._host(), "keeper")
        send(keeper, signal.SIGKILL)
        wait_for(lambda: not is_running(keeper), "the keeper to die")

    def kill_master(self) -> None:
        """Only one that has its keeper. Without, nothing on a host of its own is left to end its jobs' processes."""
        host = self._victim(lambda host: host.children("keeper"))
        host.life.killed_at = time.monotonic()
        host.master.signal(signal.SIGKILL)

    def kill_tree(self) -> None:
        host = self._victim()
        host.life.killed_at = time.monotonic()
        self.stage.launcher.kill(host.master)

    def term_master(self) -> None:
        self.stage.tell_to_stop(self._victim())

    @staticmethod
    def _freeze(host: Host, processes: Collection[psutil.Process], pid: int | None, began: float | None = None) -> Undo:
        life, began = host.life, began or time.monotonic()
        for process in processes:
            send(process, signal.SIGSTOP)

        def thaw() -> None:
            for process in processes:
                send(process, signal.SIGCONT)
            life.freezes.append(Freeze(began, time.monotonic(), pid))

        return thaw

    def stop_child(self) -> None:
        host = self._host()
        child = self._child(host, self.random.choice(["worker", "worker", "housekeeper"]))
        self._after(self._duration(), self._freeze(host, [child], child.pid))

    def stop_master(self) -> None:
        host = self._unafflicted_host()
        self._afflict(host, self._duration(), self._freeze(host, [host.master.process], host.master.pid))

    def stop_tree(self) -> None:
        host = self._unafflicted_host()
        began = time.monotonic()  # Making sure of the whole tree takes a while, and most of it is stopped by then.
        thaw = self._freeze(host, self.stage.launcher.freeze(host.master), None, began)
        self._afflict(host, self._duration(), thaw, began)

    def block_log(self) -> None:
        """For longer than the TTL. Two times in three, the master is given something to log at once."""
        host = self._host(lambda host: host.life.number not in self._blocked)
        life, pipe, began = host.life, host.master.pipe, time.monotonic()
        pipe.block()
        self._blocked.add(life.number)

        def unblock() -> None:
            pipe.unblock()
            self._blocked.remove(life.number)
            life.blocked_logs.append((began, time.monotonic()))

        self._after(terms.LONGEST_FAULT, unblock)
        with contextlib.suppress(NotNow):
            self.random.choice([self._kill_worker_of, self.stage.tell_to_stop, lambda host: None])(host)

    def add_latency(self) -> None:
        proxy = self._host(lambda host: not host.proxy.latency).proxy
        proxy.latency = self.random.uniform(0.01, 0.05)
        self._after(self._duration() + 1, lambda: setattr(proxy, "latency", 0))

    def cut_connections(self) -> None:
        self._host().proxy.cut()

    def silence_connections(self) -> None:
        host = self._unafflicted_host()
        host.proxy.silence()
        self._afflict(host, self._duration(), host.proxy.restore)

    def lose_or_delay_message(self) -> None:
        """The next request that carries a job or asks for one: an acknowledgement, an admission, a move or a fetch."""
        marker = self.random.choice(_IN_MESSAGES)
        host, mishap = self._host(), self.random.choice(get_args(Mishap))
        trap = host.proxy.set_trap(mishap, marker)

        def watch() -> None:
            if not trap.sprung.is_set():
                if time.monotonic() < give_up_at:
                    return self._after(0, watch)
                self.dealt["lose or delay message"] -= 1
                return trap.release()
            host.life.outages.append((time.monotonic(), time.monotonic()))  # It may be the master's own.
            seconds = self._duration()
            host.life.late_messages.append((time.monotonic(), time.monotonic() + seconds))
            return self._after(seconds, trap.release)

        give_up_at = time.monotonic() + terms.HEARTBEAT_TTL
        watch()

    def disturb_producers(self) -> None:
        """Workflows are sent far less often than other jobs, so they lose the replies to several."""
        proxy = self.stage.producers_proxy
        if self.random.random() < 0.5:
            proxy.cut()
        else:
            proxy.set_trap("lost reply", b'"jid"')
        for marker in (b'"then_name"', b'"is_chain"', b'"is_named"', b'"running":', b'"cancel":') * 3:
            proxy.set_trap("lost reply", marker)

    def restart_redis(self) -> None:
        began = time.monotonic()
        self.stage.server.restart()
        self.stage.redis.connection_pool.disconnect()
        self.stage.note_outage(began)

    def reshard(self) -> None:
        assert self.stage.cluster is not None
        target = self.random.choice(self.stage.cluster.other_primaries(terms.NAMESPACE))
        self.stage.reshard(target, self.random.uniform(0, 0.3))

    def flush_scripts(self) -> None:
        self.stage.redis.script_flush()

    def fill_memory(self) -> None:
        """By lowering the limit below what Redis holds, so that no draining ends it early.

        Workers are then within their allowance or, where Redis holds enough, past it.
        """
        past = self.random.randrange(3 * LEAST_ALLOWANCE // 2)
        self.stage.redis.config_set("maxmemory", max(self.stage.redis.info("memory")["used_memory"] - past, 1))
        self._after(self.random.uniform(0.2, 2), lambda: self.stage.redis.config_set("maxmemory", 0))
