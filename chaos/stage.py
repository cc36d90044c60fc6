"""A Redis, three masters that are restarted as a process manager would, and their producers, each behind a proxy."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaos import terms
from chaos.history import History, MasterLife
from chaos.launcher import Launcher
from harness.fleet import COMMAND, MasterProcess, is_running
from harness.proxy import Proxy
from harness.servers import RedisServer

PRODUCERS = 2
DRAIN_SECONDS = 25
SLOWEST_DRAIN = 100  # Jobs a second.

# Redis writes the file before it replies, and only Redis is killed, never the machine: so this is as safe as `always`.
_PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "8mb")
_LASTING_KEYS = ("stat:", "queues", "dead", "forkfetch:format", "forkfetch:rulebooks", "forkfetch:removals")
_LASTING_KEYS += ("forkfetch:status:", "forkfetch:ended:")
# In one step, since jobs move. It goes by the keys that exist, so a job that no index names is still counted.
_COUNT_PENDING = """
local count = redis.call("ZCARD", "schedule") + redis.call("ZCARD", "retry")
local places = { ["queue:*"] = "LLEN", ["forkfetch:working:*"] = "LLEN", ["forkfetch:waiting:*"] = "ZCARD" }
for pattern, size in pairs(places) do
  for _, key in ipairs(redis.call("KEYS", pattern)) do
    count = count + redis.call(size, key)
  end
end
return count
"""


@dataclass
class Host:
    """A place for one master. While it is `afflicted`, it gets no second fault that lasts."""

    proxy: Proxy
    master: MasterProcess
    life: MasterLife
    afflicted: bool = False


class Stage:
    def __init__(self, folder: Path, *, flags: Sequence[Sequence[str]], mutant: str | None = None) -> None:
        """`flags` has the extra flags of each host's master."""
        self.launcher = Launcher(folder, mutant)
        self.flags = flags
        self.history = History()
        self.server = RedisServer(folder / "redis", *_PERSISTENCE)
        self.redis = self.server.client()
        self.hosts: list[Host] = []
        self.producers: list[MasterProcess] = []
        self._cleanup = contextlib.ExitStack()
        self._children: set[psutil.Process] = set()

    def __enter__(self) -> "Stage":
        with self._cleanup:
            self._cleanup.enter_context(self.server)
            self._cleanup.callback(self.redis.close)
            self.producers_proxy = self._cleanup.enter_context(Proxy(self.server.port))
            self._cleanup.enter_context(self.launcher)
            for position in range(len(self.flags)):
                proxy = self._cleanup.enter_context(Proxy(self.server.port))
                self.hosts.append(Host(proxy, *self._start_master(proxy, position)))
            for host in self.hosts:
                host.master.wait_until_idle(terms.WORKERS)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start_master(self, proxy: Proxy, position: int) -> tuple[MasterProcess, MasterLife]:
        life = MasterLife(len(self.history.masters))
        self.history.masters[life.number] = life
        command = (
            COMMAND, "--workers", terms.WORKERS, "--heartbeat-ttl", terms.HEARTBEAT_TTL,
            "--max-crashes", terms.MAX_CRASHES, "--shutdown-timeout", terms.SHUTDOWN_TIMEOUT,
            "--reaper-interval", 0.5, *self.flags[position], "chaos.jobs",
        )  # fmt: skip
        return self.launcher.start("master", life.number, proxy.url, *command, far=position == 0), life

    def start_producers(self, seed: int, jobs: int, seconds: float, *, poison: bool = True) -> None:
        for number in range(PRODUCERS):
            arguments = f"{seed}/{number}", number * 10**9, -(-jobs // PRODUCERS), seconds, int(poison)
            command = sys.executable, "-m", "chaos.producer", *arguments
            self.producers.append(self.launcher.start("producer", number, self.producers_proxy.url, *command))

    @property
    def producing(self) -> bool:
        return any(producer.popen.poll() is None for producer in self.producers)

    def pending(self) -> int:
        return int(self.redis.eval(_COUNT_PENDING, 0))

    def watch_children(self, host: Host) -> None:
        """Before ending a master: its children must be gone by the end of the run."""
        self._children.update(host.master.descendants())

    def tell_to_stop(self, host: Host) -> None:
        self.watch_children(host)
        host.life.told_to_stop_at = min(host.life.told_to_stop_at, time.monotonic())
        host.master.signal(signal.SIGTERM)

    def replace_masters(self) -> None:
        for position, host in enumerate(self.hosts):
            if host.master.popen.poll() is not None:
                self._note_exit(host)
                outages = host.life.outages
                host.master, host.life = self._start_master(host.proxy, position)
                host.life.outages += [outage for outage in outages if outage[1] > time.monotonic()]

    def _note_exit(self, host: Host) -> None:
        life, status = host.life, host.master.popen.poll()
        life.exited_at = time.monotonic()
        if not (life.killed_at < life.exited_at or (status == 0 and life.told_to_stop_at < life.exited_at)):
            self.history.mishaps.append(f"master {life.number} has exit status {status}")
        log = host.master.log
        if "cannot go on" in log or "Redis refuses" in log:
            self.history.mishaps.append(f"a child of master {life.number} met an error; see {host.master.log_path}")

    def drain(self) -> None:
        """Wait until no job is pending and every dead master is recovered. What takes too long is left over."""
        deadline = time.monotonic() + DRAIN_SECONDS + min(self.pending() / SLOWEST_DRAIN, DRAIN_SECONDS)
        while time.monotonic() < deadline:
            self.replace_masters()
            registered = {int(identity.split(b":")[-2]) for identity in self.redis.hkeys("forkfetch:registry")}
            if not self.pending() and registered == {host.master.pid for host in self.hosts}:
                return
            time.sleep(0.1)

    def finish(self) -> History:
        """Stop the fleet, and gather what it did and what it left."""
        history = self.history
        time.sleep(terms.RATE_PERIOD)  # The last rate permit lapses by itself.
        for host in self.hosts:
            self.tell_to_stop(host)
        for host in self.hosts:
            host.master.wait()
            self._note_exit(host)
        history.mishaps += [f"see {producer.log_path}" for producer in self.producers if producer.wait()]
        history.dead = [json.loads(text) for text in self.redis.zrange("dead", 0, -1)]
        with self.redis.pipeline(transaction=False) as reads:
            for key in self.redis.keys("forkfetch:status:*"):
                reads.hmget(key, "status", "value")
            history.statuses = reads.execute()
        history.leftovers += [key for key in map(bytes.decode, self.redis.keys()) if not key.startswith(_LASTING_KEYS)]
        history.leftovers += [f"process {child.pid}" for child in self._children if is_running(child)]
        history.read_journal(self.launcher.journal)
        return history
