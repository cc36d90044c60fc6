"""The samples of one run."""

import statistics
from dataclasses import dataclass, field

from benchmarks.trials import Readings, Trial


@dataclass
class Results:
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # By trial, then by unit.
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, trial: Trial, readings: Readings) -> None:
        for unit, value in readings.items():
            self.samples.setdefault(trial.name, {}).setdefault(unit, []).append(value)

    def of(self, trial: Trial, unit: str) -> list[float]:
        """One for each round, in order."""
        return self.samples[trial.name][unit]

    def median(self, trial: Trial, unit: str) -> float:
        return statistics.median(self.of(trial, unit))
