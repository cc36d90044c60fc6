"""What a failover loses. Replication is asynchronous, so this measures and passes no verdict on losses."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from chaos import journal, report
from chaos.journal import Event
from chaos.launcher import Launcher
from forkfetch import App, EnqueueError
from harness.cluster import Shard
from harness.fleet import COMMAND
from harness.sentinels import SentinelGroup
from harness.waiting import wait_for

Group = SentinelGroup | Shard

JOBS_A_SECOND = 1000
LAG = 1.0
# Nobody serves the backlog, so it shows the worst case: every job that Redis forgot was still to run.
SERVED, BACKLOG = "default", "backlog"


class Producer(threading.Thread):
    """Enqueues one job at a time, to each queue in turn."""

    def __init__(self, url: str, namespace: str) -> None:
        super().__init__(daemon=True)
        self.app = App(redis_url=url, namespace=namespace or None)
        self.confirmed: dict[str, set[int]] = {SERVED: set(), BACKLOG: set()}
        self.longest_gap = 0.0
        self.enough = threading.Event()

    def run(self) -> None:
        number, began = 0, time.monotonic()
        last_confirmed = began
        while not self.enough.wait(began + number / JOBS_A_SECOND - time.monotonic()):
            queue = SERVED if number % 2 else BACKLOG
            try:
                self.app.enqueue("chaos.jobs.fast", args=(number,), queue=queue)
            except EnqueueError:
                time.sleep(0.02)
                began = time.monotonic() - number / JOBS_A_SECOND
            else:
                self.confirmed[queue].add(number)
                self.longest_gap = max(self.longest_gap, time.monotonic() - last_confirmed)
                last_confirmed = time.monotonic()
            number += 1


def kill_primary(group: Group) -> None:
    group.primary.kill()


def shut_down_primary(group: Group) -> None:
    assert group.primary.process is not None
    group.primary.process.terminate()
    group.primary.process.wait()


def kill_primary_after_lag(group: Group) -> None:
    with group.stalled_replication():
        time.sleep(LAG)
        group.primary.kill()


def switch_over(group: SentinelGroup) -> None:
    group.ask_for_failover()
    logs = [sentinel.folder / "server.log" for sentinel in group.sentinels]
    wait_for(lambda: any("+convert-to-slave" in log.read_text() for log in logs), "the old primary's demotion")


def switch_over_after_restarts(group: SentinelGroup) -> None:
    group.restart_sentinels()
    switch_over(group)


class Trial(NamedTuple):
    fail: Callable[[Any], None]
    options: tuple[str, ...] = ()
    restricted: bool = False
    kind: type[Group] = SentinelGroup


_FOR_BOTH = {
    "The primary is stopped with TERM": Trial(shut_down_primary),
    "The primary is killed": Trial(kill_primary),
    f"Replication stalls for {LAG:g} s, then the primary is killed": Trial(kill_primary_after_lag),
}
UNDER_SENTINEL = {
    **_FOR_BOTH,
    "SENTINEL FAILOVER, with the primary alive": Trial(switch_over),
    "The same, after every Sentinel was restarted": Trial(switch_over_after_restarts),
    "The same, as a Sentinel user that may not subscribe": Trial(switch_over, restricted=True),
    "The same, with min-replicas-to-write 1": Trial(switch_over, ("--min-replicas-to-write", "1")),
}
ON_CLUSTER = {
    **{title: trial._replace(kind=Shard) for title, trial in _FOR_BOTH.items()},
    "CLUSTER FAILOVER, with the primary alive": Trial(Shard.ask_for_failover, kind=Shard),
}


def measure(folder: Path, trial: Trial) -> dict[str, float]:
    with (
        trial.kind(folder, *trial.options) as group,
        Launcher(folder, namespace=group.namespace) as launcher,
        group.replica_client() as new,
    ):
        url = group.restricted_url if trial.restricted else group.url
        command = COMMAND, "--workers", 2, "--queues", SERVED, "chaos.jobs"
        master = launcher.start("master", 0, url, *command).wait_until_idle(2)
        producer = Producer(url, group.namespace)
        producer.start()
        time.sleep(1)
        trial.fail(group)
        wait_for(group.has_failed_over, "the failover", timeout=90)
        before = len(producer.confirmed[SERVED])
        wait_for(lambda: len(producer.confirmed[SERVED]) > before + 500, "enqueues to succeed again")
        producer.enough.set()
        producer.join()
        new.connection_pool.disconnect()  # Sentinel has closed every connection to it.
        wait_for(lambda: not new.llen(f"queue:{SERVED}"), "the queue to drain")
        master.stop()
        # The stop gives back what was fetched and had not started.
        queued = (text for queue in (SERVED, BACKLOG) for text in new.lrange(f"queue:{queue}", 0, -1))
        kept = {msgspec.json.decode(text)["args"][0] for text in queued}
        stranded = sum(new.llen(key) for key in new.keys("forkfetch:working:*"))
    runs = Counter(number for event, _, _, number, *_ in journal.read(launcher.journal) if event == Event.SUCCEEDED)
    return {
        "lost from the backlog": len(producer.confirmed[BACKLOG] - kept),
        "lost from the queue being served": len(producer.confirmed[SERVED] - runs.keys() - kept),
        "run twice": runs.total() - len(runs),
        "stranded": stranded,
        "longest wait for a confirmed enqueue, s": round(producer.longest_gap, 1),
    }


def run(folder: Path, trials: Mapping[str, Trial], *, rounds: int) -> bool:
    print(f"{JOBS_A_SECOND // 2} jobs a second to each of two queues. Each figure is one round's.")
    stranded = 0.0
    for number, (title, trial) in enumerate(trials.items() if rounds else ()):
        results = [measure(folder / f"{number}-{turn}", trial) for turn in range(rounds)]
        report.table(title, {name: ", ".join(f"{each[name]:g}" for each in results) for name in results[0]})
        stranded += sum(each["stranded"] for each in results)
    return not stranded
