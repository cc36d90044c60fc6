"""The state of the queues and the masters."""

from typing import Literal

import msgspec

from forkfetch.admin.job_info import JobInfo
from forkfetch.admin.queries import lock_listing
from forkfetch.protocol import places, stats
from forkfetch.protocol.places import Place
from forkfetch.protocol.registry import Entry
from forkfetch.protocol.search import Found
from forkfetch.protocol.stats import Process, QueueInfo
from forkfetch.redis import Connection

_SILENT_AFTER_BEATS = 3


class MasterInfo(msgspec.Struct, frozen=True):
    """A silent master has missed its heartbeats. Unless it returns, another recovers the jobs that it has `held`."""

    identity: str
    host: str
    pid: int
    name: str | None
    state: Literal["running", "quiet", "silent"]
    queues: tuple[str, ...]
    workers: int
    busy: int
    started_at: float
    concurrency: int = 0
    held: int = 0


class RunningJob(msgspec.Struct, frozen=True):
    """As of its master's last heartbeat. `progress` is what the job last reported: done, and total."""

    job: JobInfo
    master: str
    worker: str
    seconds: float
    progress: tuple[float, float] | None


class Overview(msgspec.Struct, frozen=True):
    """`time` is Redis's. `unserved` names the queues with jobs that no running process fetches from.

    `recovering` counts the jobs of silent masters, and `fetched` those that workers hold beside the running ones.
    """

    time: float
    scheduled: int
    retrying: int
    dead: int
    locks: int
    processed: int
    failed: int
    queues: list[QueueInfo]
    unserved: list[str]
    masters: list[MasterInfo]
    running: list[RunningJob]
    namespace: str = ""
    recovering: int = 0
    fetched: int = 0


def _is_silent(process: Process, entry: Entry, now: float) -> bool:
    return process.beat is None or now - process.beat > _SILENT_AFTER_BEATS * max(entry.beat, 1)


def silent(connection: Connection) -> list[str]:
    """The masters that have missed their heartbeats."""
    processes, now = stats.processes(connection, with_work=False), stats.time(connection)
    return [each.identity for each in processes if each.entry and _is_silent(each, each.entry, now)]


def _master(connection: Connection, process: Process, entry: Entry, now: float, in_full: bool) -> MasterInfo:
    is_silent = _is_silent(process, entry, now)
    lists = list(places.working_lists(connection, [process.identity])) if in_full or is_silent else []
    busy = 0 if is_silent else process.busy if entry.is_concurrent or not in_full else len(process.work)
    return MasterInfo(
        process.identity, entry.host, entry.pid, entry.name,
        "silent" if is_silent else "quiet" if process.quiet else "running",
        process.advert.queues, process.advert.workers or process.advert.concurrency,
        busy, entry.registered_at, process.advert.concurrency, sum(places.sizes(connection, lists)),
    )  # fmt: skip


def _running(master: str, worker: str, work: stats.Work, now: float) -> RunningJob:
    job = JobInfo("running", Found(Place("working", "", work.queue), work.payload.encode(), None))
    done, total = work.progress or (None, None)
    progress = None if done is None or total is None else (done, total)
    return RunningJob(job, master, worker, max(now - work.run_at, 0), progress)


def overview(connection: Connection, *, in_full: bool = True) -> Overview:
    """Unless `in_full`, it leaves out what there may be thousands of: lanes, and the jobs of live masters."""
    processes, totals = stats.processes(connection, with_work=in_full), stats.totals(connection)
    now = totals.time
    masters = [_master(connection, each, each.entry, now, in_full) for each in processes if each.entry]
    served = {name for master in masters if master.state == "running" for name in master.queues}
    served.update(name for other in processes if not (other.entry or other.quiet) for name in other.advert.queues)
    queues = list(stats.queues(connection, now, served, in_full=in_full))
    unserved = [queue.name for queue in queues if queue.depth + queue.waiting and queue.name not in served]
    alive = (each for each in processes if each.entry and not _is_silent(each, each.entry, now))
    running = [_running(each.identity, *work, now) for each in alive for work in each.work.items()]
    running.sort(key=lambda each: (-each.seconds, each.master, each.worker))
    recovering = sum(master.held for master in masters if master.state == "silent")
    fetched = sum(max(master.held - master.busy, 0) for master in masters if master.state != "silent")
    return Overview(
        now, totals.scheduled, totals.retrying, totals.dead, lock_listing.count(connection, now), totals.processed,
        totals.failed, queues, unserved, masters, running, connection.address.namespace, recovering, fetched,
    )  # fmt: skip
