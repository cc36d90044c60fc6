"""A cancel's answer is true."""

from collections.abc import Iterable, Iterator

from chaos import causes, neighbours, terms
from chaos.checks.delivery import LATEST_TICK
from chaos.flows.course import courses
from chaos.history import History, Job, Run
from chaos.spans import Span
from chaos.terms import Kind

CALLERS_TURN = 2.0  # After this a housekeeper may share the cancelling of a batch, and finish after the caller.


def _working_after(job: Job, moment: float) -> list[Run]:
    """But for the runs of a master that was cut off, which cannot be told."""
    return [run for run in job.runs if run.last_seen > moment and not causes.in_lapse(run)]


def _free_time(run: Run, since: float, until: float, also: Iterable[Span] = ()) -> float:
    master = run.worker.master
    held_up = [*master.blocked_logs, *master.late_messages, *((start, end) for start, end, _ in master.freezes)]
    return causes.free_time(master, since, until, also=[*held_up, *also])


def _cancelled(history: History) -> Iterator[tuple[Job, float, bool]]:
    """Each job that a cancel said True of, when it did, and whether that was for a running job too."""
    for flow in history.flows.values():
        planned, cancel = flow.plan.cancel, flow.cancel
        if planned and cancel and cancel.answer:
            is_whole = planned.number == flow.plan.number and cancel.answered_at - cancel.asked_at < CALLERS_TURN
            for node in flow.plan.group.within():
                if is_whole or node.number == planned.number:
                    yield history.jobs[node.number], cancel.answered_at, planned.running


def ran_on(history: History) -> Iterator[str]:
    """A job that was waiting never runs. One that was running has no other run, though it may not have begun that.

    For it counts as running from its admission, which comes before its first entry.
    """
    for job, moment, running in _cancelled(history):
        runs = _working_after(job, moment)
        if running:
            is_right = len(runs) < 2 and all(_free_time(run, moment, run.start) < 2 * neighbours.TURN for run in runs)
        else:
            is_right = not runs and history.outcome(job.number) == "cancelled"
        if not is_right:
            yield f"{job} was cancelled by {moment:.3f}"


def not_stopped(history: History) -> Iterator[str]:
    """Its master's housekeeper passes the word on."""
    for job, moment, _ in _cancelled(history):
        for run in _working_after(job, moment) if job.kind in terms.LONG else ():
            replacing = [(killed, killed + LATEST_TICK) for killed in run.worker.master.killed_housekeepers]
            if _free_time(run, max(moment, run.start), run.last_seen, replacing) > terms.TIME_TO_STOP:
                yield f"{job} was cancelled by {moment:.3f}"


def refused_too_soon(history: History) -> Iterator[str]:
    """With `running`, False means that it had ended, unless the job is yet to be released or takes a search."""
    for course in courses(history):
        planned, cancel, kind = course.plan.cancel, course.flow.cancel, course.plan.kind
        if planned and planned.running and cancel and not cancel.answer:
            for node in course.group.within():
                is_tracked = node.is_named or node.kind in terms.WITH_RESULT
                is_own = node.number == planned.number and is_tracked and kind not in (Kind.CHAIN, Kind.LARGE_BATCH)
                if (is_own or planned.number == course.plan.number) and course.was_unfinished(node, cancel.answered_at):
                    yield f"{course.job(node)} of {course.flow} had not ended at {cancel.answered_at:.3f}"
