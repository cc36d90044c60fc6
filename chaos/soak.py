"""The soak: no faults, steady work, and what every process and Redis hold over time."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from chaos import checker, remains, report, storm, terms
from chaos.growth import EARLY, LATE, Growth
from chaos.history import History
from chaos.stage import Stage
from chaos.terms import Kind, Setup

JOBS_A_SECOND = 1500
KEY_COUNTS = 200  # Over the run. Each holds Redis up, since it reads the name of every result.
# Each kind of worker is kept by some master, since a leak in one that is recycled would never show.
SETUPS = (
    Setup(far=True),
    Setup(threads=terms.THREADS),
    Setup(coroutines=terms.COROUTINES),
    Setup(terms.THREADS, terms.COROUTINES),
    Setup(max_jobs=500),
    Setup(terms.THREADS, terms.COROUTINES, max_jobs=500),
    Setup(flows=True),
    # Its threads get too few jobs to fill malloc's caches for each of them in time, which would look like a leak.
    Setup(terms.THREADS, terms.COROUTINES, flows=True, one_heap=True),
)
# These end their worker, or raise its memory once by more than a leak is allowed to.
LEFT_OUT = (*terms.POISONS, *terms.TIMED, Kind.LARGE, Kind.POOL, Kind.POISONED_BATCH, Kind.LARGE_BATCH)


def _name(role: str, setup: Setup) -> str:
    return f"{role}, {setup.description}" + (", recycled" if setup.max_jobs else "")


def _processes(stage: Stage) -> Iterator[tuple[str, psutil.Process, bool]]:
    """Each with whether it starts threads and opens connections on demand."""
    for host in stage.hosts:
        if not host.life.serves_ordered:
            setup = host.life.setup
            yield _name("master", setup), host.master.process, False
            yield from ((_name("worker", setup), worker, setup.flows) for worker in host.children("worker"))
            yield from (("housekeeper", housekeeper, False) for housekeeper in host.children("housekeeper"))


def _sample(stage: Stage, growth: Growth, now: float) -> None:
    """Redis's connections leave out those that are opened on demand. A worker's count among its descriptors."""
    on_demand = [stage.flows_producer.process] if stage.flows_producer else []
    for name, process, is_on_demand in _processes(stage):
        on_demand += [process] if is_on_demand else []
        suffix = " on demand" if is_on_demand else ""
        with contextlib.suppress(psutil.Error):
            growth.add(name, "RSS, MB", now, process.memory_info().rss / 2**20)
            growth.add(name, f"descriptors{suffix}", now, process.num_fds())
            growth.add(name, f"threads{suffix}", now, process.num_threads())
    connections = stage.redis.info("clients")["connected_clients"]
    for process in on_demand:
        with contextlib.suppress(psutil.Error):
            connections -= len(process.net_connections("tcp"))
    growth.add("Redis", "connections", now, connections)


def _watch(stage: Stage, growth: Growth) -> None:
    next_count = 0.0
    while growth.tenth(now := time.monotonic()) <= LATE or stage.producing:
        _sample(stage, growth, now)
        if now > next_count and growth.tenth(now) in (EARLY, LATE):
            growth.add("Redis", "keys", now, remains.passing_keys(stage.redis))
            next_count = now + growth.seconds / KEY_COUNTS
        time.sleep(min(1, growth.seconds / 100))


def _add_tasks(history: History, growth: Growth) -> None:
    for master in history.masters.values():
        if master.setup.runs_many and not master.setup.max_jobs:
            for worker in master.workers.values():
                for moment, count in worker.tasks:
                    growth.add(_name("worker", master.setup), "tasks", moment, count)


def _replaced(history: History) -> Iterator[str]:
    """Its successor would start afresh, and so hide a leak."""
    for master in history.masters.values():
        if not master.setup.max_jobs and len(master.workers) > terms.WORKERS:
            yield f"master {master.number} had {len(master.workers)} workers"


def run(folder: Path, *, seconds: int, mutant: str | None) -> bool:
    with Stage(folder, setups=SETUPS, mutant=mutant) as stage:
        kinds = [kind for kind in terms.ENQUEUED if kind not in LEFT_OUT]
        stage.start_producers(0, JOBS_A_SECOND * seconds, seconds, kinds)
        growth = Growth(time.monotonic(), seconds)
        _watch(stage, growth)
        stage.drain()
        history = stage.finish()
    storm.report_jobs(history)
    _add_tasks(history, growth)
    workers = sum(len(master.workers) for master in history.masters.values())
    rows = {"workers that ran jobs": workers, **growth.medians()}
    report.table("Medians of the second tenth of the run, and of the last", rows)
    own = {"lasting worker that was replaced": list(_replaced(history)), **growth.breaches()}
    return report.verdict(checker.check(history) | own)
