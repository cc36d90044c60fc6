"""Batches in users' tests, by the rules of lua/features/batches.lua. Members are released at once."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from forkfetch.protocol.batches import BatchState, BatchStatus, Fill, Filled, Results, read_entry
from forkfetch.protocol.enqueue import EnqueueOptions
from forkfetch.protocol.moves import Additions
from forkfetch.protocol.payloads import Payload

CountAs = Literal["succeeded", "failed", "skipped"]


class Unreleased(NamedTuple):
    options: EnqueueOptions
    position: int | None
    job: Payload

    @classmethod
    def of(cls, entry: bytes) -> "Unreleased":
        options, position, text = read_entry(entry)
        return cls(options, position, Payload(Payload(text).edited(enqueued_at=time.time())))


class Jobs(Protocol):
    def add(self, job: Payload, options: EnqueueOptions) -> str: ...
    def cancel(self, jid: str, running: bool) -> bool: ...
    def notify(self, job: Payload, queue: str, outcome: str, *, was_announced: bool = False) -> None: ...


@dataclass(eq=False)
class _Batch:
    total: int
    then: Unreleased | None = None
    on_failure: Unreleased | None = None
    outer: "_Place | None" = None
    state: BatchState = "running"
    positions: int = 0
    counts: Counter[CountAs] = field(default_factory=Counter)
    results: dict[int, tuple[str, list[bytes]]] = field(default_factory=dict)
    later_steps: deque[Unreleased] = field(default_factory=deque)
    step: int | None = None  # The position of the last one to go.
    is_cancelled: bool = False
    is_broken: bool = False

    def __post_init__(self) -> None:
        self.positions = self.total

    def next_position(self) -> int:
        self.positions += 1
        return self.positions - 1

    @property
    def pending(self) -> int:
        return self.total - self.counts.total()


class _Place(NamedTuple):
    batch: _Batch
    position: int


class MemoryBatches:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._batches: dict[str, _Batch] = {}
        self._members: dict[str, _Place] = {}
        self._set_aside: defaultdict[str, list[Unreleased]] = defaultdict(list)

    def fill(self, request: Fill, entries: Sequence[bytes]) -> Filled:
        if request.id in self._batches:
            return Filled("taken", [])
        given = map(Unreleased.of, entries)
        then, on_failure = (next(given) if name else None for name in (request.then_name, request.on_failure_name))
        self._set_aside[request.token] += given
        if request.id is not None and request.total is not None:
            batch = self._batches[request.id] = _Batch(request.total, then, on_failure)
            members = self._set_aside.pop(request.token)
            if request.is_chain:
                batch.positions, batch.later_steps = 0, deque(members)
            self._go_on(batch)
            self._release([] if request.is_chain else members, batch)
        return Filled("done", [])

    def abandon(self, token: str) -> None:
        self._set_aside.pop(token, None)

    def take_additions(self, adds: Additions) -> None:
        batch = self._batches[adds.batch]
        batch.total += adds.members
        self._release(self._set_aside.pop(adds.token), batch)

    def end_member(self, job: Payload, count_as: CountAs, result: bytes) -> None:
        if (place := self._members.pop(job.jid, None)) is not None:
            if count_as == "succeeded" and result:
                place.batch.results[place.position] = job.name, [result]
            self._count(place, count_as)

    def begin_cancelling(self, batch_id: str) -> tuple[bool, list[str]]:
        batch = self._batches.get(batch_id)
        return batch is not None and self._cancel(batch), []

    def status(self, batch_id: str) -> BatchStatus | None:
        if (batch := self._batches.get(batch_id)) is None:
            return None
        counts = batch.counts
        return BatchStatus(
            batch.state, batch.total, batch.pending, counts["succeeded"], counts["failed"], counts["skipped"]
        )

    def results(self, batch_id: str, first: int) -> Results | None:
        batch = self._batches.get(batch_id)
        return None if batch is None else Results([result for _, result in sorted(batch.results.items())], None)

    def _cancel(self, batch: _Batch) -> bool:
        if batch.state != "running":
            return False
        batch.is_cancelled = True
        for inner in [each for each in self._batches.values() if each.outer and each.outer.batch is batch]:
            self._cancel(inner)
        for jid in [jid for jid, place in self._members.items() if place.batch is batch]:
            self._jobs.cancel(jid, True)
        return True

    def _release(self, members: Sequence[Unreleased], given_to: _Batch) -> None:
        for member in members:
            batch, position = self._batches.get(member.options.batch or "", given_to), member.position
            if position is None:
                position = batch.next_position()
            if (inner := member.options.inner) is None:
                self._add_member(member, _Place(batch, position))
            else:
                opened = _Batch(inner.total, member, outer=_Place(batch, position), is_cancelled=batch.is_cancelled)
                self._batches[inner.id] = opened
                self._go_on(opened)

    def _add_member(self, member: Unreleased, place: _Place) -> None:
        if place.batch.is_cancelled:
            self._jobs.notify(member.job, member.options.queue, "cancelled")
            self._count(place, "failed")
        elif self._jobs.add(member.job, member.options):
            self._count(place, "skipped")
        else:
            self._members[member.job.jid] = place

    def _count(self, place: _Place, count_as: CountAs) -> None:
        batch = place.batch
        batch.counts[count_as] += 1
        batch.is_broken |= count_as == "failed" or (count_as == "skipped" and place.position == batch.step)
        self._go_on(batch)

    def _go_on(self, batch: _Batch) -> None:
        while batch.later_steps and batch.pending == len(batch.later_steps):
            step = batch.later_steps.popleft()
            if batch.is_broken or batch.is_cancelled:
                self._jobs.notify(step.job, step.options.queue, "cancelled")
                batch.counts["failed" if batch.is_cancelled else "skipped"] += 1
            else:
                batch.step = batch.next_position()
                self._add_member(step, _Place(batch, batch.step))
        if batch.pending or batch.state != "running":
            return
        batch.state = "cancelled" if batch.is_cancelled else "failed" if batch.counts["failed"] else "succeeded"
        callback = batch.then if batch.state == "succeeded" else batch.on_failure
        if batch.outer is None:
            if callback is not None:
                self._jobs.add(callback.job, callback.options)
        elif callback is None:
            self._count(batch.outer, "failed")
        else:
            self._add_member(callback, batch.outer)
