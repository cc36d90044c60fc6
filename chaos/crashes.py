"""The crashes that the guarantees let the fleet count against a job. The master's own kills are not among them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from chaos import causes, terms
from chaos.history import History, Job, MasterLife, Run
from chaos.terms import Kind

IN_FLIGHT = 0.5  # For a kill to land, and for the last fetch that its victim sent to reach Redis.
STILL_HELD = 1.0  # A run that was last seen longer ago than this was over and settled.


@dataclass(frozen=True)
class Crash:
    """The death of a worker or, with no `pid`, a master's death or lapse. It took what was held at the time."""

    master: MasterLife
    pid: int | None
    since: float
    until: float

    def struck(self, run: Run) -> bool:
        """Whether this run was going on, or not yet acknowledged."""
        worker, later = run.worker, run.worker.runs[run.index + 1 : run.index + 2]
        if worker.master is not self.master or self.pid not in (None, worker.pid) or run.start > self.until:
            return False
        if later and (self.pid or later[0].start < self.since):
            return False
        return causes.free_time(self.master, run.last_seen, self.since, worker_pid=worker.pid) < STILL_HELD

    def found_worker_between_runs(self) -> bool:
        """Such a worker may have been fetching or admitting any job, of which the journal shows nothing."""
        last_runs = [worker.runs[-1] for worker in self.master.workers.values() if worker.runs]
        cut_short = sum(not run.outcome and self.struck(run) for run in last_runs)
        return cut_short < (1 if self.pid else terms.WORKERS)

    def may_count_against(self, job: Job, since: float, until: float) -> bool:
        """Given that it was held only between these moments. A master's crash counts against unstarted jobs too."""
        if self.until < since or until < self.since or self.master.serves_ordered != (job.kind == Kind.ORDERED):
            return False
        return self.pid is None or any(map(self.struck, job.runs)) or self.found_worker_between_runs()


def _of_master(master: MasterLife) -> Iterator[Crash]:
    for pid, moment in master.killed_workers.items():
        yield Crash(master, pid, moment, moment + IN_FLIGHT)
    if (died_at := causes.died_at(master)) < math.inf:
        gone_at = master.killed_at if died_at == master.killed_at else master.exited_at
        # A fetch that a fault held up can still reach Redis when that ends.
        delayed = [start + terms.LONGEST_FAULT for start, _ in master.outages if start < gone_at + IN_FLIGHT]
        yield Crash(master, None, died_at, max([gone_at, *delayed]) + IN_FLIGHT)
    for since, until in causes.lapses(master):
        if since < min(master.killed_at, master.exited_at):
            yield Crash(master, None, since, until)


def all_in(history: History) -> list[Crash]:
    found = [crash for master in history.masters.values() for crash in _of_master(master)]
    for job in history.of_kind(Kind.POISON):
        own = (run for run in job.runs if run.worker.pid not in run.worker.master.killed_workers)
        found += [Crash(run.worker.master, run.worker.pid, run.start, run.start) for run in own]
    return found
