"""The state of the queues, the masters and the crons."""

import math
from typing import Literal

import msgspec

from forkfetch.admin.job_info import JobInfo
from forkfetch.api.schedules import read_timing
from forkfetch.store import stats
from forkfetch.store.connection import Connection
from forkfetch.store.places import Place
from forkfetch.store.registry import Entry
from forkfetch.store.search import Found
from forkfetch.store.stats import Process, QueueInfo

_SILENT_AFTER_BEATS = 3
FORGOTTEN_AFTER = 86400  # Redis keeps the record of a cron that is no longer in the code.


class MasterInfo(msgspec.Struct, frozen=True):
    """A silent master has missed its heartbeats. Unless it returns, another will recover its jobs."""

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


class RunningJob(msgspec.Struct, frozen=True):
    """As of its master's last heartbeat. `progress` is what the job last reported: done, and total."""

    job: JobInfo
    master: str
    worker: str
    seconds: float
    progress: tuple[float, float] | None


class Overview(msgspec.Struct, frozen=True):
    """`time` is Redis's. `unserved` names the queues with jobs that no running process fetches from."""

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


class CronInfo(msgspec.Struct, frozen=True):
    """`last_at` is its last tick, or when a master first saw it."""

    name: str
    expression: str
    tz: str
    last_at: float
    next_at: float


def _master(process: Process, entry: Entry, now: float) -> MasterInfo:
    silent = process.beat is None or now - process.beat > _SILENT_AFTER_BEATS * max(entry.beat, 1)
    return MasterInfo(
        process.identity, entry.host, entry.pid, entry.name,
        "silent" if silent else "quiet" if process.quiet else "running",
        process.advert.queues, process.advert.workers or process.advert.concurrency,
        process.busy if entry.is_concurrent else len(process.work), entry.registered_at, process.advert.concurrency,
    )  # fmt: skip


def _running(master: str, worker: str, work: stats.Work, now: float) -> RunningJob:
    job = JobInfo("running", Found(Place("working", "", work.queue), work.payload.encode(), None))
    done, total = work.progress or (None, None)
    progress = None if done is None or total is None else (done, total)
    return RunningJob(job, master, worker, max(now - work.run_at, 0), progress)


def overview(connection: Connection) -> Overview:
    totals, processes = stats.totals(connection), stats.processes(connection)
    now = totals.time
    masters = [_master(process, process.entry, now) for process in processes if process.entry]
    served = {name for master in masters if master.state == "running" for name in master.queues}
    served.update(name for other in processes if not (other.entry or other.quiet) for name in other.advert.queues)
    queues = stats.queues(connection, now, served)
    unserved = [queue.name for queue in queues if queue.depth + queue.waiting and queue.name not in served]
    running = [_running(each.identity, *work, now) for each in processes if each.entry for work in each.work.items()]
    running.sort(key=lambda each: -each.seconds)
    return Overview(*totals, queues, unserved, masters, running, connection.address.namespace)


def crons(connection: Connection) -> list[CronInfo]:
    now, found = stats.totals(connection).time, []
    for field, last in stats.cron_records(connection).items():
        try:
            name, expression, tz = msgspec.json.decode(field, type=tuple[str, str, str])
            tick = read_timing(expression, tz).next_after(last)
        except ValueError:  # This host does not know its zone.
            continue
        if now - FORGOTTEN_AFTER < tick < math.inf:
            found.append(CronInfo(name, expression, tz, last, tick))
    return sorted(found, key=lambda cron: (cron.next_at, cron.name))
