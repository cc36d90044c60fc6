"""A row of the report names the trials that it needs, and judges their readings against a target."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from benchmarks.results import Results
from benchmarks.trials import Trial


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def with_range(values: Sequence[float], unit: str) -> str:
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return f"{number(statistics.median(values))}{unit}{spread}"


@dataclass(frozen=True)
class Target:
    text: str  # With {} where the yardstick's sign or unit goes.
    is_met: Callable[[float], bool]
    worst: Callable[..., Any] = max  # Of several figures, the one that is furthest from it.
    in_every_round: bool = False


def at_least(bound: float) -> Target:
    return Target(f">= {bound:g}{{}}", lambda value: value >= bound, min)


def in_every_round(target: Target) -> Target:
    return replace(target, text=f"{target.text} in every round", in_every_round=True)


# For a ratio that is only reported. They say which rival is the best.
HIGHER, LOWER = Target("", lambda _: True, min), Target("", lambda _: True, max)


def at_most(bound: float) -> Target:
    return Target(f"<= {bound:g}{{}}", lambda value: value <= bound)


def below(bound: float) -> Target:
    return Target(f"< {bound:g}{{}}", lambda value: value < bound)


def within(share: float) -> Target:
    return Target(f"{1 - share:g} to {1 + share:g}{{}}", lambda value: abs(value - 1) <= share)


@dataclass(frozen=True)
class Outcome:
    measure: str
    figure: str
    target: str
    verdict: str


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


class Row(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def trials(self) -> Sequence[Trial]: ...

    def judge(self, results: Results) -> Outcome: ...


@dataclass(frozen=True)
class Ratio:
    """One trial's reading over a rival's in the same round. The rival is the one that gives the worst median."""

    label: str
    unit: str
    ours: Trial
    rivals: Sequence[Trial]
    target: Target
    rival_unit: str | None = None

    @property
    def trials(self) -> Sequence[Trial]:
        return [self.ours, *self.rivals]

    def judge(self, results: Results) -> Outcome:
        target = self.target.text.format("x")
        if not self.rivals:
            return Outcome(self.label, "the rival is not installed", target, "not measured")
        rival = self.target.worst(self.rivals, key=lambda trial: statistics.median(self.by_round(results, trial)))
        ratios = self.by_round(results, rival)
        ours, theirs = results.median(self.ours, self.unit), results.median(rival, self.rival_unit or self.unit)
        figure = f"{with_range(ratios, 'x')}: {number(ours)} against {number(theirs)} {self.unit}"
        if rival.contender.name != self.ours.contender.name:
            figure += f" ({rival.contender.name})"
        judged = self.target.worst(ratios) if self.target.in_every_round else statistics.median(ratios)
        return Outcome(self.label, figure, target, verdict(self.target.is_met(judged)) if target else "")

    def by_round(self, results: Results, rival: Trial) -> list[float]:
        ours, theirs = results.of(self.ours, self.unit), results.of(rival, self.rival_unit or self.unit)
        return [one / other if other else math.inf for one, other in zip(ours, theirs, strict=True)]


@dataclass(frozen=True)
class Reading:
    """One trial's reading as it is, with or without a target."""

    label: str
    unit: str
    trial: Trial
    target: Target | None = None

    @property
    def trials(self) -> Sequence[Trial]:
        return [self.trial]

    def values(self, results: Results) -> list[float]:
        return results.of(self.trial, self.unit)

    def judge(self, results: Results) -> Outcome:
        value, figure = statistics.median(self.values(results)), with_range(self.values(results), f" {self.unit}")
        if self.target is None:
            return Outcome(self.label, figure, "", "")
        return Outcome(self.label, figure, self.target.text.format(""), verdict(self.target.is_met(value)))


class Worst(Reading):
    """The highest of any round, for what must never happen."""

    def values(self, results: Results) -> list[float]:
        return [max(results.of(self.trial, self.unit))]


def outcome(row: Row, results: Results) -> Outcome:
    # Judging without a rival that failed could turn a miss into a win.
    if failed := [trial.name for trial in row.trials if trial.name in results.failures]:
        return Outcome(row.label, f"failed: {failed[0]}", "", "not measured")
    return row.judge(results)
