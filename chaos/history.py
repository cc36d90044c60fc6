"""What happened in a run: the faults as they were dealt, and the journal read back as jobs and their runs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chaos import journal
from chaos.journal import Event


@dataclass(eq=False)
class MasterLife:
    """One master process. Times are monotonic, and infinite for what never happened."""

    number: int
    killed_at: float = math.inf
    told_to_stop_at: float = math.inf
    exited_at: float = math.inf
    outages: list[tuple[float, float]] = field(default_factory=list)  # When it was stopped, or cut off from Redis.
    killed_workers: set[int] = field(default_factory=set)


@dataclass(eq=False)
class WorkerLife:
    master: MasterLife
    pid: int
    runs: list["Run"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Run:
    """`index` is its place among its worker's runs. One that was cut short has no `outcome`, and ends as it starts."""

    worker: WorkerLife
    index: int
    attempt: int
    start: float
    end: float
    outcome: int | None = None


@dataclass(eq=False, slots=True)
class Job:
    """`answer` is what its producer was told, and is OFFERED if that was left in doubt."""

    number: int
    kind: int
    offered_at: float
    answer: int = Event.OFFERED
    answered_at: float = math.inf
    runs: list[Run] = field(default_factory=list)


@dataclass
class History:
    masters: dict[int, MasterLife] = field(default_factory=dict)
    jobs: dict[int, Job] = field(default_factory=dict)
    dead: list[dict[str, Any]] = field(default_factory=list)
    statuses: list[tuple[bytes, bytes]] = field(default_factory=list)  # Each record's status and value.
    leftovers: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)  # Processes that failed by themselves.

    def read_journal(self, path: Path) -> None:
        workers: dict[tuple[int, int], WorkerLife] = {}
        for event, kind, count, number, writer, pid, moment in journal.read(path):
            if event == Event.STARTED:
                if (writer, pid) not in workers:
                    workers[writer, pid] = WorkerLife(self.masters[writer], pid)
                worker = workers[writer, pid]
                worker.runs.append(Run(worker, len(worker.runs), count, moment, moment))
                self.jobs[number].runs.append(worker.runs[-1])
            elif event in (Event.SUCCEEDED, Event.FAILED):
                run = workers[writer, pid].runs[-1]
                run.end, run.outcome = moment, event
            elif event == Event.OFFERED:
                self.jobs.update((each, Job(each, kind, moment)) for each in range(number, number + count))
            else:
                for each in range(number, number + count):
                    self.jobs[each].answer, self.jobs[each].answered_at = event, moment
