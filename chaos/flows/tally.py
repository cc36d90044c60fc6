"""What the workflows of a run came to, to show that each thing that is checked did happen."""

from collections import Counter

from chaos import terms
from chaos.flows.course import Course, courses
from chaos.history import History
from chaos.journal import Event


def _count_cancel(course: Course, rows: Counter[str]) -> None:
    if (cancel := course.flow.cancel) and (planned := course.plan.cancel):
        what = "batches" if planned.number == course.plan.number else "jobs"
        rows[f"cancels of {what}: {cancel.answer}"] += 1
        runs = (run for node in course.group.within() for run in course.job(node).runs)
        rows["cancels: runs that they met"] += sum(run.cancelled_at < run.last_seen for run in runs)


def tally(history: History) -> dict[str, int]:
    rows = Counter[str]()
    for course in courses(history):
        answers = course.flow.answers
        rows[f"sent: {course.plan.kind.name.lower()}"] += 1
        rows["sent: refused or abandoned"] += not course.is_in
        rows["sent again: after a doubt"] += Event.OFFERED in answers[:-1]
        rows["sent again: found to be duplicates"] += Event.DUPLICATE in answers
        for group in course.batches():
            rows["callbacks: then" if group is course.group else "callbacks: inner"] += course.was_seen(group.then)
            rows["callbacks: on_failure"] += course.was_seen(group.on_failure)
            rows["members added"] += 0 if group is course.group else len(group.members)
        rows["members that are duplicates"] += sum(member.is_duplicate for member in course.group.members)
        adders = (node for node in course.group.within() if course.additions(node))
        rows["members that added in several runs"] += sum(len(course.job(node).runs) > 1 for node in adders)
        _count_cancel(course, rows)
    rows.update(f"endings heard: {terms.outcome_of(each)}" for heard in history.endings.values() for each in heard)
    for access in (access for accesses in history.accesses.values() for access in accesses):
        rows["checkpoints: stored"] += access.event == Event.SAVED
        rows["checkpoints: resumed from"] += access.event == Event.RESUMED and access.value > 0
    return dict(sorted(rows.items()))
