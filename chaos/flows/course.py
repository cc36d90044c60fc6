"""What a workflow had to do, given how each of its jobs ended."""

import math
from collections import Counter
from collections.abc import Iterator

from chaos import causes
from chaos.checks.delivery import CLOCKS_DIFFER_BY
from chaos.flows.plans import Group, Node
from chaos.history import Flow, History, Job
from chaos.journal import Event
from chaos.terms import Kind


class Course:
    def __init__(self, history: History, flow: Flow, buried_at: dict[int, float]) -> None:
        self.history, self.flow, self.buried_at = history, flow, buried_at
        self.plan, self.group = flow.plan, flow.plan.group
        whole = flow.cancel_of(self.plan.number)
        self.is_cancelled = bool(whole and whole.answer)
        self.may_be_cancelled = bool(whole and whole.may_have_acted)
        self.unreached: set[int] = set()  # A chain's steps after one that broke it.
        if self.plan.kind == Kind.CHAIN:
            for position, step in enumerate(self.group.members):
                if history.outcome(step.number) != "succeeded" or self.counts([step])["failed"]:
                    self.unreached = {later.number for later in self.group.members[position + 1 :]}
                    break

    def job(self, node: Node) -> Job:
        return self.history.jobs[node.number]

    def was_seen(self, node: Node | None) -> bool:
        """Whether anything shows that it was enqueued, or dropped from its batch."""
        return node is not None and bool(
            self.job(node).runs or self.history.outcome(node.number) or node.number in self.buried_at
        )

    @property
    def is_in(self) -> bool:
        """One that was left in doubt is, if any of it was seen."""
        if {Event.CONFIRMED, Event.DUPLICATE} & set(self.flow.answers):
            return True
        return Event.OFFERED in self.flow.answers and any(map(self.was_seen, self.group.nodes()))

    def additions(self, node: Node) -> list[Group]:
        return node.adds if self.history.outcome(node.number) == "succeeded" else []

    def batches(self, group: Group | None = None) -> Iterator[Group]:
        """Its own group, and each that a member's success added."""
        if group or self.is_in:
            yield (group := group or self.group)
            for member in group.members:
                for added in self.additions(member):
                    yield from self.batches(added)

    def _count_as(self, node: Node) -> str:
        outcome = self.history.outcome(node.number)
        if outcome == "cancelled" and (node.kind == Kind.DISCARDED or node.number in self.unreached):
            return "skipped"
        return "succeeded" if outcome == "succeeded" else "failed"

    def counts(self, members: list[Node]) -> Counter[str]:
        """With what they added. An inner batch counts as one."""
        counts = Counter(map(self._count_as, members))
        for added in (added for member in members for added in self.additions(member)):
            if added.then is None:
                counts += self.counts(added.members)
            else:
                counts["failed" if self.counts(added.members)["failed"] else self._count_as(added.then)] += 1
        return counts

    def callbacks_allowed(self, group: Group) -> list[Node | None]:
        """There are two if a cancel may have come before the end or after it. None stands for no callback."""
        others = [
            each for each in group.members if not each.is_duplicate or self.history.outcome(each.number) == "dead"
        ]
        if self.counts(group.members)["failed"] and not self.counts(others)["failed"]:
            return [group.then, group.on_failure]  # A duplicate of a job that was already cancelled is skipped.
        if self.counts(group.members)["failed"] or (self.is_cancelled and group is self.group):
            return [group.on_failure]
        return [group.then, group.on_failure] if self.may_be_cancelled else [group.then]

    def cancelled_from(self, node: Node) -> float:
        """When it may first have ended as cancelled. Never, if nothing gave cause for that."""
        if node.number in self.unreached:
            return -math.inf
        is_callback = node is self.group.then or node is self.group.on_failure
        cancel = self.flow.cancel_of(node.number) or (None if is_callback else self.flow.cancel_of(self.plan.number))
        discards = [run.end for run in self.job(node).runs if run.outcome and node.kind == Kind.DISCARDED]
        return min([*discards, cancel.asked_at if cancel and cancel.may_have_acted else math.inf])

    def ended_from(self, node: Node) -> float:
        """When it may first have ended in the way that was heard. Never, if the journal does not bear that out."""
        outcome = self.history.outcome(node.number)
        if node.number in self.buried_at:
            return self.buried_at[node.number] - CLOCKS_DIFFER_BY if outcome == "dead" else math.inf
        if outcome == "succeeded":
            return min((run.end for run in self.job(node).runs if run.outcome == Event.SUCCEEDED), default=math.inf)
        return self.cancelled_from(node) if outcome == "cancelled" else math.inf

    def was_unfinished(self, node: Node, moment: float) -> bool:
        """A run whose master was cut off may work on after its job has ended elsewhere."""
        if any(run.last_seen > moment and not causes.may_overlap(run, moment) for run in self.job(node).runs):
            return True
        return moment < self.ended_from(node) < math.inf


def courses(history: History) -> Iterator[Course]:
    buried_at = {burial.number: burial.at for burial in history.dead}
    return (Course(history, flow, buried_at) for flow in history.flows.values())
