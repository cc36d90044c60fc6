"""What forkfetchctl prints for people. Every stored text goes through `printable`."""

import shutil
import sys
from collections.abc import Iterable, Sequence

import click
import msgspec

from forkfetch.admin import formatting
from forkfetch.admin.batches import BatchInfo, MemberInfo
from forkfetch.admin.error_groups import ErrorGroup
from forkfetch.admin.finding import Finding
from forkfetch.admin.history import RunStats, Stats
from forkfetch.admin.job_info import JobInfo, as_json
from forkfetch.admin.locks import LockInfo
from forkfetch.admin.overview import Overview, RunningJob
from forkfetch.admin.schedules import ScheduleInfo
from forkfetch.logs.logger import printable, printable_json
from forkfetch.protocol.stats import QueueInfo

_WIDEST_CELL = 60
_MOST_RUNNING = 50
_TOTALS = ("scheduled", "retrying", "dead", "processed", "failed")
_COUNTS = ("pending", "succeeded", "failed", "skipped")
_MEMBER_STATES = {
    "waiting": "waiting on a limit",
    "cancelling": "being cancelled",
    "batch": "an inner batch",
    "not_enqueued": "not yet enqueued",
}
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def json(value: object) -> bytes:
    """In UTF-8, whatever the locale."""
    return printable_json(msgspec.json.encode(value, enc_hook=as_json).decode()).encode()


def _cell(value: object) -> str:
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return printable(formatting.clipped(text, 2 * _WIDEST_CELL))


def table(head: Sequence[str], rows: Sequence[Sequence[object]], empty: str) -> str:
    """Numbers go to the right. On a terminal, lines are cut at its edge."""
    if not rows:
        return empty
    cells = [list(head), *([_cell(value) for value in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if isinstance(value, int) else str.ljust for value in rows[0]]
    edge = max(shutil.get_terminal_size().columns, 80) if sys.stdout.isatty() else sys.maxsize
    lines = []
    for row in cells:
        aligned = (align(text, width) for align, text, width in zip(aligners, row, widths, strict=True))
        lines.append(formatting.clipped("  ".join(aligned).rstrip(), edge))
    return "\n".join([click.style(lines[0], bold=True), *lines[1:]])


def _queue_row(queue: QueueInfo, unserved: list[str]) -> Sequence[object]:
    notes = ["paused"] * queue.paused + ["no master serves it"] * (queue.name in unserved)
    return (
        queue.name,
        queue.depth,
        formatting.span(queue.latency) if queue.depth else "-",
        queue.waiting,
        ", ".join(notes),
    )


def _running_row(run: RunningJob) -> Sequence[object]:
    progress = "{:,.10g}/{:,.10g}".format(*run.progress) if run.progress else "-"
    return run.job.jid, run.job.name, run.job.queue, formatting.span(run.seconds), progress, run.master


def status(state: Overview) -> str:
    masters = [
        (
            each.identity, each.name or "-", each.state, f"{each.busy}/{each.concurrency}",
            formatting.span(max(state.time - each.started_at, 0)), ",".join(each.queues),
        )
        for each in state.masters
    ]  # fmt: skip
    queues = [_queue_row(queue, state.unserved) for queue in state.queues]
    running = [_running_row(run) for run in state.running[:_MOST_RUNNING]]
    unshown = len(state.running) - len(running) + state.fetched
    keys = [(each.key, queue.name, each.depth, each.waiting) for queue in state.queues for each in queue.largest_keys]
    parts = (
        state.namespace and f"Namespace: {state.namespace}",
        table(("QUEUE", "DEPTH", "OLDEST", "ON LIMITS", ""), queues, "No queues."),
        table(("LARGEST KEYS", "QUEUE", "DEPTH", "ON LIMITS"), keys, ""),
        table(("MASTER", "NAME", "STATE", "BUSY", "UP", "QUEUES"), masters, "No master is running."),
        table(("RUNNING", "JOB", "QUEUE", "FOR", "PROGRESS", "MASTER"), running, "No job is running."),
        f"Workers hold {unshown:,} more. `forkfetchctl jobs --state running` lists all." if unshown else "",
        f"{state.recovering:,} waiting for recovery, which any running master sees to." if state.recovering else "",
        ", ".join(f"{getattr(state, total):,} {total}" for total in _TOTALS),
    )
    return "\n\n".join(filter(None, parts))


def job_table(jobs: Iterable[JobInfo], now: float) -> str:
    rows = [
        (
            job.jid, formatting.state(job), job.queue, job.name, formatting.relative(job.at, now),
            formatting.clipped(formatting.arguments(job), 30), formatting.error(job),
        )
        for job in jobs
    ]  # fmt: skip
    return table(("JID", "STATE", "QUEUE", "JOB", "WHEN", "ARGUMENTS", "ERROR"), rows, "No job matches.")


def _moment(at: float | None, now: float) -> str:
    return f"{formatting.date(at)} ({formatting.relative(at, now)})" if at else ""


def job_details(job: JobInfo, checkpoint: str | None, now: float) -> str:
    fields = {
        "Job": job.name,
        "Jid": job.jid,
        "State": formatting.state(job),
        "Queue": job.queue,
        "Priority": job.priority,
        "Fair key": job.fair_key,
        "When": _moment(job.at, now),
        "Expires": _moment(job.expires_at, now),
        "Arguments": formatting.arguments(job),
        "Checkpoint": checkpoint,
        "Failures": job.failures,
        "Crashes": job.crashes,
        "Error": formatting.error(job),
    }
    lines = [f"{label:<10} {value}" for label, value in fields.items() if value]
    if job.traceback:
        lines += ["", *(f"    {line}" for line in job.traceback.rstrip().split("\n"))]
    return "\n".join(map(printable, lines))


def _batch_state(batch: BatchInfo) -> str:
    return "being cancelled" if batch.cancelling else batch.state


def batch_table(batches: Iterable[BatchInfo], now: float, empty: str) -> str:
    rows = [
        (
            batch.id, "inner batch" if batch.outer else batch.kind, _batch_state(batch), batch.total,
            *(getattr(batch, count) for count in _COUNTS), formatting.relative(batch.ended_at or batch.created_at, now),
            batch.then or "-",
        )
        for batch in batches
    ]  # fmt: skip
    return table(("ID", "KIND", "STATE", "TOTAL", *map(str.upper, _COUNTS), "SINCE", "THEN"), rows, empty)


def batch_details(batch: BatchInfo, members: Sequence[MemberInfo], now: float) -> str:
    fields = {
        batch.kind.capitalize(): batch.id,
        "Inside": batch.outer,
        "State": _batch_state(batch),
        "Members": f"{batch.total:,}: " + ", ".join(f"{getattr(batch, count):,} {count}" for count in _COUNTS),
        "Started": _moment(batch.created_at, now),
        "Ended": _moment(batch.ended_at, now),
        "Then": batch.then,
        "On failure": batch.on_failure,
    }
    lines = [printable(f"{label:<10} {value}") for label, value in fields.items() if value]
    rows = [
        (
            member.id, _MEMBER_STATES.get(member.state, member.state), member.queue or "-",
            (member.name or "-") + (" (in place of a duplicate)" if member.duplicate else ""),
            formatting.relative(member.at, now),
        )
        for member in members
    ]  # fmt: skip
    return "\n".join([*lines, "", table(("PENDING", "STATE", "QUEUE", "JOB", "WHEN"), rows, "")]).rstrip("\n")


def _schedule_row(each: ScheduleInfo, now: float) -> Sequence[object]:
    due = formatting.relative(each.next_at, now) or "-"
    return (
        each.name, formatting.timing(each), formatting.relative(each.last_at, now) or "never",
        f"overdue: {due}" if each.overdue else due, "code" if each.in_code else "app.schedule",
        each.job.queue, each.job.name, formatting.clipped(formatting.arguments(each.job), 30),
    )  # fmt: skip


def schedule_table(schedules: Iterable[ScheduleInfo], now: float) -> str:
    head = "NAME", "TICKS", "LAST", "NEXT", "SET BY", "QUEUE", "JOB", "ARGUMENTS"
    return table(head, [_schedule_row(each, now) for each in schedules], "No schedule matches.")


def group_table(groups: Iterable[ErrorGroup], now: float, empty: str) -> str:
    rows = [
        (
            each.count, each.name, each.error_class, formatting.relative(each.first_at, now) or "-",
            formatting.relative(each.last_at, now) or "-", each.error_message,
        )
        for each in groups
    ]  # fmt: skip
    return table(("JOBS", "JOB", "ERROR CLASS", "FIRST", "LAST", "LAST MESSAGE"), rows, empty)


def _runs(runs: RunStats) -> Sequence[object]:
    times = map(formatting.duration, (runs.p50, runs.p95, runs.seconds))
    return runs.runs, runs.failures, runs.dead, runs.crashed, *times


def stats(found: Stats, with_timeline: bool) -> str:
    of_runs, of_queue = ("RUNS", "FAILURES", "DEAD", "CRASHED", "P50", "P95", "TIME"), ("MOST QUEUED", "LONGEST WAIT")
    queues = [(each.name, each.depth, formatting.duration(each.wait)) for each in found.queues]
    points = [
        (
            formatting.date(point.start), *_runs(point.jobs),
            *((f"{point.queue.depth:,}", formatting.duration(point.queue.wait)) if point.queue else ("-", "no master")),
        )
        for point in found.points
    ]  # fmt: skip
    totals = f"{formatting.counted(found.total.runs, 'run')}, {formatting.counted(found.total.failures, 'failure')}"
    parts = (
        f"From {formatting.date(found.start)} to {formatting.date(found.end)}: {totals}.",
        table(("JOB", *of_runs), [(each.name, *_runs(each)) for each in found.jobs], ""),
        table(("QUEUE", *of_queue), queues, ""),
        table(("FROM", *of_runs, *of_queue), points if with_timeline else [], ""),
    )
    return "\n\n".join(filter(None, parts))


def lock_table(locks: Iterable[LockInfo]) -> str:
    rows = [
        (
            lock.digest,
            lock.jid,
            lock.name,
            lock.type,
            formatting.relative(lock.expires_in, 0) or "with its job",
            lock.arguments,
        )
        for lock in locks
    ]
    return table(("DIGEST", "JID", "JOB", "TYPE", "ENDS", "ARGUMENTS"), rows, "No lock matches.")


def findings(found: Iterable[Finding]) -> str:
    return "\n".join(
        f"{click.style(each.level.ljust(8), fg=_COLOURS[each.level])} {each.check:<12} {printable(each.message)}"
        for each in found
    )
