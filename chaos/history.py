"""What happened in a run: the faults as they were dealt, and the journal read back as jobs and their runs."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from chaos import journal, terms
from chaos.flows.plans import Plan, plan_for
from chaos.journal import Event
from chaos.terms import Kind, Setup


class Freeze(NamedTuple):
    """A SIGSTOP of one process or, with no `pid`, of a whole tree."""

    start: float
    end: float
    pid: int | None


@dataclass(eq=False)
class MasterLife:
    """One master process. Times are monotonic, and infinite for what never happened."""

    number: int
    setup: Setup = field(default_factory=Setup)
    serves_ordered: bool = False  # And no other queue.
    killed_at: float = math.inf
    told_to_stop_at: float = math.inf
    exited_at: float = math.inf
    outages: list[tuple[float, float]] = field(default_factory=list)  # When it was stopped, or cut off from Redis.
    freezes: list[Freeze] = field(default_factory=list)
    blocked_logs: list[tuple[float, float]] = field(default_factory=list)
    late_messages: list[tuple[float, float]] = field(default_factory=list)  # When one may have been held back.
    taken_for_frozen: list[int] = field(default_factory=list)  # The pids that its log says it killed for that.
    killed_workers: dict[int, float] = field(default_factory=dict)  # When each pid was killed.
    killed_housekeepers: list[float] = field(default_factory=list)  # When.
    seen_silent_at: list[float] = field(default_factory=list)  # When Redis was seen not to have its heartbeat.
    workers: dict[int, "WorkerLife"] = field(default_factory=dict)

    def worker(self, pid: int) -> "WorkerLife":
        if pid not in self.workers:
            self.workers[pid] = WorkerLife(self, pid)
        return self.workers[pid]


@dataclass(eq=False)
class WorkerLife:
    master: MasterLife
    pid: int
    runs: list["Run"] = field(default_factory=list)
    latest: dict[int, "Run"] = field(default_factory=dict)  # In each lane.
    tasks: list[tuple[float, int]] = field(default_factory=list)  # When it had how many asyncio tasks.

    @property
    def runs_many(self) -> bool:
        """The worker that runs such a master's suspects does not."""
        return self.master.setup.runs_many and 0 not in self.latest and bool(self.runs)

    @property
    def description(self) -> str:
        setup = self.master.setup
        return setup.description if self.runs_many or not setup.runs_many else "suspects, one at a time"

    def start(self, kind: int, attempt: int, lane: int, moment: float) -> "Run":
        run = Run(self, len(self.runs), kind, attempt, moment, moment, moment)
        if previous := self.latest.get(lane):
            previous.followed_at, run.lane_free_at = moment, previous.end
        run.lane, self.latest[lane] = lane, run
        self.runs.append(run)
        return run

    def sort_runs(self) -> None:
        """A thread can be held up between reading the clock and writing its entry."""
        self.runs.sort(key=lambda run: run.start)
        for index, run in enumerate(self.runs):
            run.index = index


@dataclass(eq=False, slots=True)
class Run:
    """`index` is its place among its worker's runs. `end` is when it had its `outcome`, or its start if it had none.

    `last_seen` is the last moment at which it, or anything that it started, is known to have been working.
    `lane_free_at` is the end of the run before it in its lane, and `followed_at` the start of the next.
    `cancelled_at` is when it was first asked to stop.
    """

    worker: WorkerLife
    index: int
    kind: int
    attempt: int
    start: float
    end: float
    last_seen: float
    outcome: int | None = None
    damaged: bool = False
    lane: int = 0
    lane_free_at: float = -math.inf
    followed_at: float = math.inf
    cancelled_at: float = math.inf

    @property
    def may_be_interrupted(self) -> bool:
        """A cancel takes the route that a timeout does."""
        return self.kind in terms.TIMED or self.cancelled_at < math.inf


@dataclass(eq=False, slots=True)
class Job:
    """`answer` is what its producer was told, and is OFFERED if that was left in doubt."""

    number: int
    kind: int
    offered_at: float
    answer: int = Event.OFFERED
    answered_at: float = math.inf
    runs: list[Run] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return any(run.outcome == Event.SUCCEEDED for run in self.runs)

    def __str__(self) -> str:
        runs = "; ".join(
            f"attempt {run.attempt} on master {run.worker.master.number} pid {run.worker.pid} lane {run.lane} "
            f"from {run.start:.3f} to {run.last_seen:.3f}" + ("" if run.outcome else ", cut short")
            for run in self.runs[:6]
        )
        return f"{Kind(self.kind).name.lower()} job {self.number} ({runs or 'never started'})"


class Burial(NamedTuple):
    number: int
    at: float
    error_class: str
    error_message: str = ""


@dataclass
class Cancel:
    """If it was `in_doubt`, it was asked again. An answer of False may then be its own doing."""

    asked_at: float
    answered_at: float = math.inf
    answer: bool = False
    in_doubt: bool = False

    @property
    def may_have_acted(self) -> bool:
        return self.answer or self.in_doubt


class BatchRecord(NamedTuple):
    state: str
    total: int
    pending: int
    succeeded: int
    failed: int
    skipped: int


@dataclass
class Flow:
    """A workflow, with the answer to each time that it was sent. One that was left in doubt is OFFERED."""

    plan: Plan
    answers: list[int] = field(default_factory=list)
    cancel: Cancel | None = None

    def cancel_of(self, number: int) -> Cancel | None:
        return self.cancel if self.plan.cancel and self.plan.cancel.number == number else None

    def __str__(self) -> str:
        return f"{self.plan.kind.name.lower()} {self.plan.number}"


class Access(NamedTuple):
    """A run's RESUMED, SAVING or SAVED."""

    event: int
    run: Run
    value: int
    at: float


@dataclass
class Ticks:
    """A tick was due each second after `began`. Redis has claimed `claimed`, and `queued` have yet to run."""

    began: float = 0
    claimed: int = 0
    queued: set[int] = field(default_factory=set)
    stopped_at: float = 0


@dataclass
class History:
    masters: dict[int, MasterLife] = field(default_factory=dict)
    jobs: dict[int, Job] = field(default_factory=dict)
    dead: list[Burial] = field(default_factory=list)
    statuses: list[tuple[bytes, bytes]] = field(default_factory=list)  # Each record's status and value.
    ticks: Ticks = field(default_factory=Ticks)
    scheduled: dict[int, tuple[int, int]] = field(default_factory=dict)  # Each such job's tick in ms, and schedule.
    expired: set[int] = field(default_factory=set)  # By their statuses.
    flows: dict[int, Flow] = field(default_factory=dict)
    endings: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # Those heard, for each job.
    accesses: defaultdict[int, list[Access]] = field(default_factory=lambda: defaultdict(list))
    batch_records: dict[int, BatchRecord] = field(default_factory=dict)  # As Redis has them at the end,
    kept_checkpoints: dict[int, int] = field(default_factory=dict)  # like these, of dead jobs.
    counted: tuple[int, int] | None = None  # The successes, and all the runs, in the product's own history.
    leftovers: list[str] = field(default_factory=list)
    survivors: list[str] = field(default_factory=list)  # Processes that outlived the fleet.
    mishaps: list[str] = field(default_factory=list)  # Processes that failed by themselves.

    def of_kind(self, *kinds: Kind) -> list[Job]:
        return [job for job in self.jobs.values() if job.kind in kinds]

    def buried(self, burial: Burial) -> Job:
        """The journal has no word of a cron job that never started."""
        return self.jobs.get(burial.number) or Job(burial.number, Kind.CRON, self.ticks.began)

    def outcome(self, number: int) -> str | None:
        """What on_finish heard. A check of its own holds that against the journal."""
        return next(map(terms.outcome_of, self.endings.get(number, ())), None)

    def add_flow(self, plan: Plan, moment: float) -> Flow:
        """Which of its jobs and their hook jobs are to run depends on the others, so each is left in doubt."""
        for node in plan.group.nodes():
            for number, kind in ((node.number, node.kind), (node.number + terms.HOOK_JOB_OFFSET, Kind.HOOK_JOB)):
                self.jobs[number] = Job(number, kind, moment)
        return self.flows.setdefault(plan.number, Flow(plan))

    def _read_flow_entry(self, event: int, kind: int, number: int, value: int, moment: float) -> None:
        flow = self.flows.get(number) or self.add_flow(plan_for(kind, number), moment)
        if event == Event.OFFERED:
            flow.answers.append(event)
        elif event == Event.CANCELLING:
            flow.cancel = Cancel(flow.cancel.asked_at, in_doubt=True) if flow.cancel else Cancel(moment)
        elif event == Event.CANCEL_ANSWERED and flow.cancel:
            flow.cancel.answered_at, flow.cancel.answer = moment, bool(value)
        else:
            flow.answers[-1] = event

    def mark_cancelled_runs(self) -> None:
        for flow in self.flows.values():
            if (planned := flow.plan.cancel) and planned.running and flow.cancel and flow.cancel.may_have_acted:
                for node in flow.plan.group.within():
                    if planned.number in (node.number, flow.plan.number):
                        for run in self.jobs[node.number].runs:
                            if not run.outcome or run.end + terms.RETURNING > flow.cancel.asked_at:
                                run.cancelled_at = flow.cancel.asked_at

    def read_journal(self, path: Path) -> None:
        for event, kind, count, number, writer, pid, lane, value, moment in journal.read(path):
            if kind >= Kind.BATCH:
                self._read_flow_entry(event, kind, number, value, moment)
            elif event == Event.STARTED:
                if kind in (Kind.CRON, Kind.SCHEDULED):
                    self.jobs.setdefault(number, Job(number, kind, self.ticks.began, Event.CONFIRMED, moment))
                self.jobs[number].runs.append(self.masters[writer].worker(pid).start(kind, count, lane, moment))
            elif event == Event.TASKS:
                self.masters[writer].worker(pid).tasks.append((moment, count))
            elif event == Event.OFFERED:
                self.jobs.update((each, Job(each, kind, moment)) for each in range(number, number + count))
            elif event in (Event.CONFIRMED, Event.REFUSED, Event.DUPLICATE):
                for each in range(number, number + count):
                    self.jobs[each].answer, self.jobs[each].answered_at = event, moment
            else:
                worker, runs = self.masters[writer].worker(pid), reversed(self.jobs[number].runs)
                run = next(run for run in runs if run.worker is worker and (run.attempt, run.lane) == (count, lane))
                run.last_seen = max(run.last_seen, moment)
                if event == Event.DAMAGED:
                    run.damaged = True
                elif event == Event.TICKED:
                    self.scheduled[number] = divmod(value, len(terms.SCHEDULES))
                elif event == Event.HEARD:
                    self.endings[number - terms.HOOK_JOB_OFFSET].add(value)
                elif event in (Event.RESUMED, Event.SAVING, Event.SAVED):
                    self.accesses[number].append(Access(event, run, value, moment))
                elif event != Event.WORKING:
                    run.end, run.outcome = moment, event
        for master in self.masters.values():
            for worker in master.workers.values():
                worker.sort_runs()
        for job in self.jobs.values():  # For the same reason.
            job.runs.sort(key=lambda run: run.start)
        self.mark_cancelled_runs()
