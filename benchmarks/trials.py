"""A trial runs one probe on one contender. Rows that name the same trial share its samples."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.contenders.contender import Contender
from benchmarks.rig import Rig, staged

Readings = dict[str, float]  # By unit, such as "jobs/s".
FAR, FAR_LABEL = 0.001, ", Redis 1 ms away"


@dataclass(frozen=True)
class Mode:
    name: str
    rounds: int
    scale: float  # Multiplies backlogs and the length of watches.
    big_backlog: int

    def scaled(self, jobs: int) -> int:
        return round(jobs * self.scale)


FULL = Mode("full", rounds=5, scale=1, big_backlog=5_000_000)
QUICK = Mode("quick", rounds=1, scale=0.5, big_backlog=300_000)


@dataclass(frozen=True)
class Trial:
    title: str
    contender: Contender
    jobs: int
    probe: Callable[[Rig], Readings]
    rounds: int | None = None  # Fewer than all, if it is slow to repeat or is a count that hardly varies.
    latency: float = 0  # Seconds added to each round trip to Redis.

    @property
    def name(self) -> str:
        return f"{self.title}{FAR_LABEL if self.latency else ''}: {self.contender.name}"

    def run(self) -> Readings:
        with staged(self.contender, self.jobs) as rig, rig.with_latency(self.latency):
            return self.probe(rig)
