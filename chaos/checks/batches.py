"""A batch gets in whole or not at all, runs its steps in turn, and ends with the right callback, after its members."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from chaos.flows.course import Course, courses
from chaos.flows.plans import Group, Node
from chaos.history import BatchRecord, History
from chaos.journal import Event
from chaos.terms import Kind


def _started_before(course: Course, node: Node | None, others: Iterable[Node]) -> Iterator[str]:
    if node and (job := course.job(node)).runs:
        start = min(run.start for run in job.runs)
        if unfinished := next((other for other in others if course.was_unfinished(other, start)), None):
            yield f"{job} of {course.flow} started before the end of {course.job(unfinished)}"


def early_callbacks(history: History) -> Iterator[str]:
    for course in courses(history):
        for group in course.batches():
            for callback in (group.then, group.on_failure):
                yield from _started_before(course, callback, group.within())


def missing_callbacks(history: History) -> Iterator[str]:
    for course in courses(history):
        for group in course.batches():
            allowed = course.callbacks_allowed(group)
            if None not in allowed and not any(map(course.was_seen, allowed)):
                yield f"{course.flow} had none of {[node.number for node in allowed if node]}"


def wrong_callbacks(history: History) -> Iterator[str]:
    for course in courses(history):
        for group in course.batches():
            seen = [node for node in (group.then, group.on_failure) if node and course.was_seen(node)]
            if len(seen) > 1 or (seen and seen[0] not in course.callbacks_allowed(group)):
                names = " and ".join("then" if node is group.then else "on_failure" for node in seen)
                yield f"{course.flow} had {names} ({seen[0].number}) after {dict(course.counts(group.members))}"


def not_whole(history: History) -> Iterator[str]:
    """A member that never runs is still heard of. What a run adds counts only if that run's success does."""
    for course in courses(history):
        groups = list(course.batches())
        members = {member.number for group in groups for member in group.members}
        callbacks = {node.number for group in groups for node in (group.then, group.on_failure) if node}
        for node in course.group.nodes():
            if node.number not in callbacks and course.was_seen(node) != (node.number in members):
                yield f"{course.job(node)} of {course.flow} {'is missing' if node.number in members else 'got in'}"


def steps_out_of_turn(history: History) -> Iterator[str]:
    for course in courses(history):
        if course.plan.kind == Kind.CHAIN:
            for last, step in pairwise(course.group.members):
                if step.number in course.unreached and course.job(step).runs:
                    yield f"{course.job(step)} of {course.flow} followed a step that did not succeed"
                yield from _started_before(course, step, Group([last]).within())


def _is_right(course: Course, record: BatchRecord) -> bool:
    """What a cancel drops counts as failed, even if it would have been skipped."""
    counts = course.counts(course.group.members)
    if record.state == "cancelled":
        ended = record.succeeded + record.failed + record.skipped
        found = record.total, ended, record.pending, record.succeeded
        return course.may_be_cancelled and found == (counts.total(), counts.total(), 0, counts["succeeded"])
    duplicates = [member for member in course.group.members if member.is_duplicate]
    for size in range(len(duplicates) + 1):
        for skipped in combinations(duplicates, size):  # Those whose jobs had ended when the batch got in.
            left = counts - course.counts(list(skipped)) + Counter(skipped=size)
            state = "cancelled" if course.is_cancelled else "failed" if left["failed"] else "succeeded"
            if record == (state, left.total(), 0, left["succeeded"], left["failed"], left["skipped"]):
                return True
    return False


def wrong_records(history: History) -> Iterator[str]:
    for course in courses(history):
        if course.plan.is_named and course.plan.kind != Kind.SINGLE and course.is_in:
            record = history.batch_records.get(course.plan.number)
            if not (record and _is_right(course, record)):
                yield f"{course.flow} has {record} after {dict(course.counts(course.group.members))}"


def wrong_answers(history: History) -> Iterator[str]:
    """It is a duplicate if it was confirmed before, and otherwise only if it was left in doubt."""
    for flow in history.flows.values():
        for position, answer in enumerate(flow.answers):
            before = set(flow.answers[:position]) - {Event.REFUSED}
            if (answer == Event.DUPLICATE and not before) or (answer == Event.CONFIRMED and before - {Event.OFFERED}):
                yield f"{flow} was answered {[Event(each).name for each in flow.answers]}"
