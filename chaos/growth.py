"""Samples taken over a soak, and whether any of them grew."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median

ALLOWED_GROWTH_MB = 1.0
# A worker of workflows starts a thread, and opens a connection of two descriptors, when all that it has are busy.
ALLOWED_ON_DEMAND = 16
EARLY, LATE = 1, 9  # Tenths of the run.

Samples = list[float]


def _by_median(early: Samples, late: Samples) -> bool:
    return median(late) > median(early)


def _beyond_demand(early: Samples, late: Samples) -> bool:
    return median(late) > median(early) + ALLOWED_ON_DEMAND


def _by_floor(early: Samples, late: Samples) -> bool:
    """For a count that swings with the load. A leak lifts even its lowest."""
    return min(late) > median(early)


MEASURES: dict[str, Callable[[Samples, Samples], bool]] = {
    "RSS, MB": lambda early, late: median(late) - median(early) > ALLOWED_GROWTH_MB,
    "descriptors": _by_median,
    "threads": _by_median,
    "descriptors on demand": _beyond_demand,
    "threads on demand": _beyond_demand,
    "tasks": _by_floor,
    "connections": _by_floor,
    "keys": _by_floor,
}


class Growth:
    def __init__(self, began: float, seconds: float) -> None:
        self.began, self.seconds = began, seconds
        self._samples: defaultdict[tuple[str, str], defaultdict[int, Samples]] = defaultdict(lambda: defaultdict(list))

    def tenth(self, moment: float) -> int:
        return int(10 * (moment - self.began) / self.seconds)

    def add(self, subject: str, measure: str, moment: float, value: float) -> None:
        self._samples[subject, measure][self.tenth(moment)].append(value)

    def medians(self) -> dict[str, str]:
        return {
            f"{subject}: {measure}": " -> ".join(
                f"{median(tenths[at]):.4g}" if tenths[at] else "?" for at in (EARLY, LATE)
            )
            for (subject, measure), tenths in sorted(self._samples.items())
        }

    def breaches(self) -> dict[str, list[str]]:
        """Each measure is a breach of its own, since a report shows only the first few of each."""
        found: dict[str, list[str]] = {"not sampled": [], **{f"{measure} grew": [] for measure in MEASURES}}
        for (subject, measure), tenths in self._samples.items():
            if not (tenths[EARLY] and tenths[LATE]):
                found["not sampled"].append(f"{subject}: {measure}")
            elif MEASURES[measure](tenths[EARLY], tenths[LATE]):
                found[f"{measure} grew"].append(subject)
        return found
