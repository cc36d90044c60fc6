"""Each contender's backlog, enqueued once and then kept as a snapshot of Redis."""

from dataclasses import dataclass

from benchmarks.contenders.contender import Contender
from benchmarks.rig import staged


@dataclass(frozen=True)
class Backlog:
    jobs: int
    snapshot: bytes


kept: dict[str, Backlog] = {}


def backlog(contender: Contender, at_least: int = 0) -> Backlog:
    if contender.name not in kept or kept[contender.name].jobs < at_least:
        jobs = max(contender.backlog, at_least)
        with staged(contender, jobs) as rig:
            rig.enqueue(jobs, job="wait")
            kept[contender.name] = Backlog(jobs, rig.snapshot())
    return kept[contender.name]
