"""The soak: no faults, steady work, and the memory and file descriptors of every process over time."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from chaos import checker, report, storm, terms
from chaos.stage import Stage
from chaos.terms import Kind

JOBS_A_SECOND = 1500
ALLOWED_GROWTH_MB = 1.0
RECYCLING = ("--max-jobs", "500")
# These end their worker, or raise its memory once by more than a leak is allowed to.
LEFT_OUT = (Kind.POISON, *terms.TIMED, Kind.LARGE, Kind.POOL)


def _processes(stage: Stage) -> Iterator[tuple[str, psutil.Process]]:
    """The first master keeps its workers, since a leak in a worker that is recycled would never show."""
    for position, host in enumerate(host for host in stage.hosts if not host.life.serves_ordered):
        recycles = position > 0
        yield "master that recycles" if recycles else "master that does not", host.master.process
        for worker in host.children("worker"):
            yield "recycled worker" if recycles else "lasting worker", worker
        for housekeeper in host.children("housekeeper"):
            yield "housekeeper", housekeeper


def run(folder: Path, *, seconds: int) -> bool:
    # For each role and each tenth of the run: samples of megabytes and of descriptors.
    samples: defaultdict[str, defaultdict[int, list[tuple[float, int]]]] = defaultdict(lambda: defaultdict(list))
    with Stage(folder, flags=[(), RECYCLING, RECYCLING]) as stage:
        kinds = [kind for kind in terms.ENQUEUED if kind not in LEFT_OUT]
        stage.start_producers(0, JOBS_A_SECOND * seconds, seconds, kinds)
        began = time.monotonic()
        while (tenth := int(10 * (time.monotonic() - began) / seconds)) < 10 or stage.producing:
            for role, process in _processes(stage):
                with contextlib.suppress(psutil.Error):
                    samples[role][tenth].append((process.memory_info().rss / 2**20, process.num_fds()))
            time.sleep(min(1, seconds / 100))
        stage.drain()
        history = stage.finish()
    storm.report_jobs(history)

    workers = {run.worker for job in history.jobs.values() for run in job.runs}
    rows, growth = {"workers that ran jobs": len(workers)}, []
    for role, tenths in samples.items():
        (early_mb, early_fds), (late_mb, late_fds) = (map(median, zip(*tenths[at], strict=True)) for at in (1, 9))
        rows[f"{role}: RSS, MB"] = f"{early_mb:.1f} -> {late_mb:.1f}"
        rows[f"{role}: descriptors"] = f"{early_fds:g} -> {late_fds:g}"
        if late_mb - early_mb > ALLOWED_GROWTH_MB or late_fds > early_fds:
            growth.append(role)
    report.table("Medians of the second tenth of the run, and of the last", rows)
    return report.verdict({**checker.check(history), "grew": growth})
