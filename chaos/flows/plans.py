"""What each workflow consists of. That follows from its kind and number, for its producer, its jobs and the checker."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import NamedTuple

from chaos.terms import WITH_RESULT, Kind

DEEPEST = 3  # Of members that add members.
OVER_A_STEP, OVER_A_CHUNK = 250, 1050  # More than Redis releases in one step, and than a producer sends in one request.

_MEMBERS = {
    Kind.FAST: 20, Kind.TRACKED: 10, Kind.ASYNC: 20, Kind.FLAKY: 4, Kind.DOOMED: 2, Kind.DISCARDED: 3, Kind.DELAYED: 2,
    Kind.LIMITED_MEMBER: 5, Kind.RESUMING: 2, Kind.ASYNC_RESUMING: 3, Kind.ADDING: 6, Kind.ASYNC_ADDING: 6,
}  # fmt: skip
_CALLBACKS = (Kind.FAST, Kind.TRACKED, Kind.ASYNC, Kind.FLAKY)
_TO_CANCEL = (
    Kind.LONG, Kind.LONG, Kind.ASYNC_LONG, Kind.ASYNC_LONG, Kind.DELAYED, Kind.FLAKY, Kind.LIMITED_MEMBER, Kind.FAST,
    Kind.RESUMING, Kind.ASYNC_RESUMING,
)  # fmt: skip


@dataclass
class Node:
    """One job. If it `is_named`, it has a jid of the producer's.

    A member that `is_duplicate` is enqueued by itself just before its batch, which must then wait for that job.
    """

    number: int
    kind: Kind
    adds: list["Group"] = field(default_factory=list)
    is_named: bool = False
    is_duplicate: bool = False


@dataclass
class Group:
    """A batch or chain, or one call of `add`, which is an inner batch if it has `then`."""

    members: list[Node]
    then: Node | None = None
    on_failure: Node | None = None

    def within(self) -> Iterator[Node]:
        """All that must end before its callback starts."""
        for member in self.members:
            yield member
            for added in member.adds:
                yield from added.nodes()

    def nodes(self) -> Iterator[Node]:
        yield from self.within()
        yield from filter(None, (self.then, self.on_failure))


class PlannedCancel(NamedTuple):
    """Of the job with this number or, if that is the plan's own, of the whole batch.

    With `awaits`, `after` counts from when the job of that number has left its queue.
    """

    number: int
    after: float = 0
    running: bool = True
    awaits: int | None = None


@dataclass
class Plan:
    """One that `is_named` is sent until it is confirmed. One that `is_abandoned` raises as its last member is read."""

    kind: Kind
    number: int
    group: Group
    is_named: bool = False
    is_sent_twice: bool = False
    is_abandoned: bool = False
    cancel: PlannedCancel | None = None


def name_of(number: int) -> str:
    return f"chaos «{number}»"


class _Planner:
    def __init__(self, number: int) -> None:
        self.random, self.numbers = Random(number), count(number + 1)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def node(self, *kinds: Kind, is_named: bool = False) -> Node:
        return Node(next(self.numbers), self.random.choice(kinds), is_named=is_named)

    def member(self, depth: int) -> Node:
        """What is added has no name, since that would hide its being added twice."""
        [kind] = self.random.choices(list(_MEMBERS), list(_MEMBERS.values()))
        node = self.node(kind, is_named=depth == 0 and self.chance(0.2))
        if kind in (Kind.ADDING, Kind.ASYNC_ADDING) and depth < DEEPEST:
            node.adds = [self.added(self.members(0, 4, depth + 1)) for _ in range(self.random.randint(1, 2))]
        return node

    def members(self, least: int, most: int, depth: int = 0) -> list[Node]:
        return [self.member(depth) for _ in range(self.random.randint(least, most))]

    def duplicate(self) -> Node:
        """Its result keeps its jid taken, however late its batch gets in."""
        node = self.node(Kind.TRACKED, Kind.ASYNC, Kind.ASYNC_LONG, is_named=True)
        node.is_duplicate = True
        return node

    def added(self, members: list[Node]) -> Group:
        return Group(members, self.node(*_CALLBACKS) if self.chance(0.5) else None)

    def many(self) -> list[Node]:
        nodes = [self.node(Kind.FAST) for _ in range(OVER_A_CHUNK if self.chance(0.4) else OVER_A_STEP)]
        return nodes if self.chance(0.6) else [Node(next(self.numbers), Kind.ADDING, [self.added(nodes)])]

    def cancel(self, number: int) -> PlannedCancel:
        running = self.chance(0.7)
        awaits = number if running and self.chance(0.6) else None
        return PlannedCancel(number, self.random.choice((0, 0, 0.02, 0.2)), running, awaits)

    def single(self, number: int) -> Plan:
        """Few to cancel are untracked, as that takes a search. Only one with a result is safe to send again."""
        if self.chance(0.6):
            node = self.node(*_TO_CANCEL, is_named=self.chance(0.9))
            cancel = self.cancel(node.number)
        else:
            kinds = Kind.TRACKED, Kind.ASYNC, Kind.RESUMING, Kind.ASYNC_RESUMING
            node, cancel = self.node(*kinds, is_named=self.chance(0.6)), None
        is_named = node.is_named and node.kind in WITH_RESULT
        return Plan(Kind.SINGLE, number, Group([node]), is_named, is_named and self.chance(0.5), cancel=cancel)

    def batch(self, kind: Kind, number: int) -> Plan:
        members = self.many() if kind == Kind.LARGE_BATCH else self.members(0, 5 if kind == Kind.CHAIN else 8)
        cancel = None
        if kind == Kind.POISONED_BATCH:
            members.append(self.node(Kind.POISON, Kind.CULPRIT))
        if self.chance(0.3):
            target = self.node(*_TO_CANCEL, is_named=True)
            members.insert(self.random.randint(0, min(len(members), 2)), target)
            cancel = self.cancel(target.number)
            cancel = cancel if self.chance(0.5) else cancel._replace(number=number, running=True)
        then, on_failure = (self.node(*_CALLBACKS) if self.chance(0.9) else None for _ in range(2))
        plan = Plan(kind, number, Group(members, then, on_failure), is_named=self.chance(0.6), cancel=cancel)
        plan.is_sent_twice = plan.is_named and self.chance(0.3)
        plan.is_abandoned = kind != Kind.CHAIN and not plan.is_named and self.chance(0.2)
        if kind == Kind.BATCH and plan.is_named and not cancel and self.chance(0.5):
            members += [self.duplicate() for _ in range(self.random.randint(1, 2))]
        return plan


def plan_for(kind: int, number: int) -> Plan:
    planner = _Planner(number)
    return planner.single(number) if kind == Kind.SINGLE else planner.batch(Kind(kind), number)
