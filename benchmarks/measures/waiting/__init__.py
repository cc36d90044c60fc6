"""Jobs that wait 100 ms, in two processes that each run as many at once as suits the contender best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from benchmarks.contenders.waiting import (
    COROUTINES,
    COROUTINES_KEEPING_RESULTS,
    NODE_PEERS,
    PYTHON_PEERS,
    RUST_KEEPING_RESULTS,
    RUST_PEERS,
    THREADED_PEERS,
    THREADS,
    Entrant,
)
from benchmarks.measures.waiting.running import memory
from benchmarks.measures.waiting.scenarios import SCENARIOS, Scenario
from benchmarks.measures.waiting.sweep import fastest, sweep
from benchmarks.measures.waiting.watch import Sample, watch
from benchmarks.rig import Rig
from benchmarks.rows import HIGHER, Ratio, Row, Target, at_least
from benchmarks.trials import Mode, Readings, Trial

__all__ = ["against_chasquimq", "memory", "results_against_chasquimq", "side_by_side"]

ROUNDS = 3


@dataclass
class AtItsBest:
    """The first round sweeps. Later ones repeat the best setting, so that one lucky sample cannot decide."""

    entrant: Entrant
    scenario: Scenario
    swept: list[Sample] = field(default_factory=list)

    def __call__(self, rig: Rig) -> Readings:
        sample_at = partial(watch, rig, self.entrant, self.scenario)
        if self.swept:
            return {"jobs/s": sample_at(fastest(self.swept).at_once).rate}
        self.swept = sweep(self.entrant, self.scenario, sample_at)
        best = fastest(self.swept)
        return {
            "jobs/s": best.rate,
            "at once": best.at_once,
            "MiB": best.mib,
            **{f"jobs/s with {sample.at_once} at once": sample.rate for sample in self.swept},
            **{f"MiB with {sample.at_once} at once": sample.mib for sample in self.swept},
        }


def versus(label: str, scenario: Scenario, ours: Entrant, rivals: Sequence[Entrant], target: Target) -> Ratio:
    def trial(entrant: Entrant) -> Trial:
        # One job will do, since each sample brings its own backlog.
        return Trial(scenario.title, entrant.contender, 1, AtItsBest(entrant, scenario), rounds=ROUNDS)

    return Ratio(f"{scenario.title}: {label}", "jobs/s", trial(ours), list(map(trial, rivals)), target)


def against_chasquimq(scenario: Scenario) -> Row:
    return versus("coroutines / ChasquiMQ", scenario, COROUTINES, RUST_PEERS, HIGHER)


def results_against_chasquimq() -> Row:
    label = "coroutines / ChasquiMQ, results kept"
    return versus(label, SCENARIOS["sleep"], COROUTINES_KEEPING_RESULTS, RUST_KEEPING_RESULTS, at_least(1))


def rows_for(scenario: Scenario) -> list[Row]:
    return [
        against_chasquimq(scenario),
        versus("coroutines / fastest pure-Python peer", scenario, COROUTINES, PYTHON_PEERS, at_least(4)),
        versus("coroutines / BullMQ", scenario, COROUTINES, NODE_PEERS, at_least(1.5)),
        versus("threads / Dramatiq or Celery", scenario, THREADS, THREADED_PEERS, at_least(1.5)),
    ]


def side_by_side(mode: Mode) -> list[Row]:
    return [*(row for scenario in SCENARIOS.values() for row in rows_for(scenario)), results_against_chasquimq()]
