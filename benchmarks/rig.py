"""The stage for one trial: a fresh Redis, the stamps, and one contender's processes."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import processes
from benchmarks.contenders.contender import ROOT, Contender
from benchmarks.network.launch import serving
from benchmarks.stamps import Stamps
from harness.servers import RedisServer

PATIENCE = 20  # Seconds without progress before a trial fails.
# Nothing else is inherited, so no variable can change a contender's settings or point it at another Redis.
INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "GEM_HOME", "GEM_PATH")


class TrialFailed(Exception):
    pass


class Rig:
    def __init__(self, contender: Contender, jobs: int, folder: Path, server: RedisServer) -> None:
        self.contender = contender
        self.folder = folder
        self.server = server
        self.url = server.url
        self.redis = server.client()
        self.ran = Stamps(folder / "ran", jobs)
        self.leaders: list[subprocess.Popen[bytes]] = []
        self.log = folder / "workers.log"
        self.env = {
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            **contender.env,
            "BENCH_FOLDER": str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [contender.env.get("PYTHONPATH"), str(ROOT)])),
            "TMPDIR": str(folder),
        }

    def enqueue(
        self, count: int, *, job: str = "noop", first: int = 0, gap: float = 0, sender: str | None = None
    ) -> dict[str, float]:
        """Returns what the producer prints. A mean `gap` needs stamps from `record_sends`.

        With no `sender` it builds a backlog, and so is spared any latency.
        """
        arguments = [sender or self.contender.fills_with, job, str(first), str(count), str(gap)]
        command, env = [*self.contender.producer, *arguments], self._env_for(self.url if sender else self.server.url)
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise TrialFailed(f"the producer exited with {done.returncode}\n{done.stderr[-2000:]}")
        return dict(json.loads(done.stdout.splitlines()[-1]))

    def snapshot(self) -> bytes:
        self.redis.save()
        return (self.server.folder / "dump.rdb").read_bytes()

    def restore(self, snapshot: bytes, jobs: int) -> None:
        """Start over, with a fresh Redis and blank stamps. That is far quicker than to enqueue a backlog again."""
        self.redis.connection_pool.disconnect()
        (self.server.folder / "dump.rdb").write_bytes(snapshot)
        self.server.restart()
        self.ran = Stamps(self.folder / "ran", jobs)
        self.log.unlink(missing_ok=True)

    def _env_for(self, url: str) -> dict[str, str]:
        return {**self.env, "BENCH_REDIS_URL": url, "REDIS_URL": url}

    @contextmanager
    def with_latency(self, seconds: float) -> Iterator[list[int]]:
        """What starts in here reaches Redis through a proxy, if there is any latency. Yields the proxy's process."""
        if not seconds:
            yield []
            return
        with serving("latency", self.server.port, seconds) as proxy:
            self.url = f"redis://127.0.0.1:{proxy.port}/0"
            try:
                yield [proxy.process.pid]
            finally:
                self.url = self.server.url

    def record_sends(self) -> Stamps:
        return Stamps(self.folder / "sent", self.ran.count)

    def start(self, workers: int = 2, *flags: str) -> None:
        with self.log.open("ab") as log:
            for command in self.contender.workers(workers, self.url):
                leader = subprocess.Popen(
                    [*command, *flags],
                    cwd=self.folder,
                    env=self._env_for(self.url),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                self.leaders.append(leader)

    def pids(self) -> set[int]:
        return processes.tree(leader.pid for leader in self.leaders)

    def kill(self) -> None:
        processes.kill_tree([leader.pid for leader in self.leaders])
        while self.leaders:
            self.leaders.pop().wait()

    def release(self) -> None:
        """Let the `hold` jobs finish."""
        (self.folder / "released").touch()

    def wait(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if status := next((leader.returncode for leader in self.leaders if leader.poll()), None):
                raise TrialFailed(f"a worker exited with {status}\n{self.log_tail()}")
            if time.monotonic() > deadline:
                raise TrialFailed(f"waited {PATIENCE} s for {what}\n{self.log_tail()}")
            time.sleep(0.02)

    def log_tail(self) -> str:
        return self.log.read_text(errors="replace")[-2000:]

    def wait_until_ran(self, count: int) -> None:
        """The check that every job ran: each of the first `count` must have stamped its own cell."""
        while (done := self.ran.leading()) < count:
            self.wait(lambda: self.ran.leading() > done, f"job {done:,} of {self.ran.count:,} to run")
            time.sleep(0.02)

    def settle(self) -> None:
        """Wait for start-up to end. The peers have no common way to say so, but they all go quiet."""

        def quiet() -> bool:
            pids = self.pids()
            before = processes.cpu_seconds(pids)
            time.sleep(0.2)
            return bool(pids) and pids == self.pids() and processes.cpu_seconds(pids) - before < 0.04

        self.wait(quiet, "the workers to go quiet")

    def warm_up(self) -> None:
        """Prove that the fleet works by running job 0, and leave it idle."""
        self.enqueue(1)
        self.wait_until_ran(1)
        self.settle()

    def info(self, section: str) -> dict[str, Any]:
        return dict(self.redis.info(section))

    def redis_commands(self) -> int:
        """All so far, those inside scripts included, less the INFO calls that count them."""
        stats = self.info("commandstats")
        return sum(stat["calls"] for name, stat in stats.items() if name != "cmdstat_info")

    def scripts_called(self) -> int:
        stats = self.info("commandstats")
        return sum(stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("eval", "evalsha"))

    def redis_cpu_seconds(self) -> float:
        cpu = self.info("cpu")
        return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


@contextmanager
def staged(contender: Contender, jobs: int) -> Iterator[Rig]:
    # In memory, so that stamps are never written back to a disk during a trial.
    with (
        tempfile.TemporaryDirectory(prefix="forkfetch-bench-", dir="/dev/shm") as folder,
        RedisServer(Path(folder) / "redis") as server,
    ):
        rig = Rig(contender, jobs, Path(folder), server)
        try:
            yield rig
        finally:
            rig.kill()
            rig.redis.close()
