"""A row of the report names the trials that it needs, and judges their medians against a target."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from benchmarks.results import Results
from benchmarks.trials import Trial


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Target:
    text: str  # With {} where the yardstick's sign or unit goes.
    is_met: Callable[[float], bool]
    best: Callable[..., Trial] = min  # Picks the rival that is hardest to beat.


def at_least(bound: float) -> Target:
    return Target(f">= {bound:g}{{}}", lambda value: value >= bound, max)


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
    """One trial's reading over that of the best of its rivals in the same run."""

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
        rival_unit = self.rival_unit or self.unit
        rival = self.target.best(self.rivals, key=lambda trial: results.median(trial, rival_unit))
        ours, theirs = results.median(self.ours, self.unit), results.median(rival, rival_unit)
        ratio = ours / theirs if theirs else math.inf
        figure = f"{ratio:.2f}x: {number(ours)} against {number(theirs)} {self.unit}"
        if rival.contender.name != self.ours.contender.name:
            figure += f" ({rival.contender.name})"
        return Outcome(self.label, figure, target, verdict(self.target.is_met(ratio)))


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

    def value(self, results: Results) -> float:
        return results.median(self.trial, self.unit)

    def judge(self, results: Results) -> Outcome:
        value = self.value(results)
        figure = f"{number(value)} {self.unit}"
        if self.target is None:
            return Outcome(self.label, figure, "", "")
        return Outcome(self.label, figure, self.target.text.format(""), verdict(self.target.is_met(value)))


class Worst(Reading):
    """The highest of any round, for what must never happen."""

    def value(self, results: Results) -> float:
        return max(results.samples[self.trial.name][self.unit])


def outcome(row: Row, results: Results) -> Outcome:
    # Judging without a rival that failed could turn a miss into a win.
    if failed := [trial.name for trial in row.trials if trial.name in results.failures]:
        return Outcome(row.label, f"failed: {failed[0]}", "", "not measured")
    return row.judge(results)
