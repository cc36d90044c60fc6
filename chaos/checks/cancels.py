"""A cancel's answer is true."""

from collections.abc import Iterator

from chaos import causes, neighbours, terms
from chaos.flows.course import courses
from chaos.history import Cancel, History, Job, Run
from chaos.terms import Kind

CALLERS_TURN = 2.0  # After this a housekeeper may share the cancelling of a batch, and finish after the caller.


def _working_after(job: Job, moment: float) -> list[Run]:
    """But for the runs of a master that was cut off, which cannot be told."""
    return [run for run in job.runs if run.last_seen > moment and not causes.in_lapse(run)]


def _may_have_been_admitted(run: Run, moment: float) -> bool:
    """A job counts as running from its admission, which comes before its first entry."""
    master = run.worker.master
    held_up = master.blocked_logs + master.late_messages + [(start, end) for start, end, _ in master.freezes]
    return causes.free_time(master, moment, run.start, also=held_up) < 2 * neighbours.TURN


def _ran_on(history: History, job: Job, cancel: Cancel, *, running: bool) -> bool:
    runs, outcome = _working_after(job, cancel.answered_at), history.outcome(job.number)
    if not running:
        return bool(runs) or outcome != "cancelled"
    return len(runs) > 1 or any(not _may_have_been_admitted(run, cancel.answered_at) for run in runs)


def ran_on(history: History) -> Iterator[str]:
    """After True, a job that was waiting never runs, and one that was running has no other run."""
    for course in courses(history):
        planned, cancel = course.plan.cancel, course.flow.cancel
        if planned and cancel and cancel.answer:
            is_whole = planned.number == course.plan.number and cancel.answered_at - cancel.asked_at < CALLERS_TURN
            for node in course.group.within():
                job = course.job(node)
                if (is_whole or node.number == planned.number) and _ran_on(
                    history, job, cancel, running=planned.running
                ):
                    yield f"{job} of {course.flow} was cancelled by {cancel.answered_at:.3f}"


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
