"""Each job of a workflow ends once, and on_finish hears how.

Runs cannot show whether a job was enqueued twice, since a fault may excuse a second run. Endings can: however often a
job runs it has one, and each has a hook job of its own.
"""

import math
from collections.abc import Iterator

from chaos.flows.course import courses
from chaos.history import History


def _ended_twice(history: History, *, callbacks: bool) -> Iterator[str]:
    for flow in history.flows.values():
        nodes = list(flow.plan.group.nodes())
        groups = [flow.plan.group, *(added for node in nodes for added in node.adds)]
        of_callbacks = {node.number for group in groups for node in (group.then, group.on_failure) if node}
        for node in nodes:
            if (count := len(history.endings.get(node.number, ()))) > 1 and (node.number in of_callbacks) == callbacks:
                yield f"{history.jobs[node.number]} of {flow} ended {count} times"


def callbacks_enqueued_twice(history: History) -> Iterator[str]:
    return _ended_twice(history, callbacks=True)


def others_enqueued_twice(history: History) -> Iterator[str]:
    return _ended_twice(history, callbacks=False)


def misheard(history: History) -> Iterator[str]:
    """The other checks of workflows go by what was heard, so this holds that against the journal and the dead set."""
    for course in courses(history):
        for node in filter(course.was_seen, course.group.nodes()):
            if course.ended_from(node) == math.inf:
                yield f"{course.job(node)} of {course.flow} was heard as {history.outcome(node.number)}"
