"""Jobs that wait 100 ms, in two processes that each run as many at once as suits the contender best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks.contenders.waiting import COROUTINES, NODE_PEERS, PYTHON_PEERS, THREADED_PEERS, THREADS, Entrant
from benchmarks.measures.waiting.scenarios import SCENARIOS, Scenario
from benchmarks.measures.waiting.sweep import fastest, leanest, sweep
from benchmarks.measures.waiting.watch import Sample, watch
from benchmarks.results import Results
from benchmarks.rig import Rig
from benchmarks.rows import Outcome, Ratio, Row, at_least, below
from benchmarks.trials import Mode, Readings, Trial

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
        best, lean = fastest(self.swept), leanest(self.swept)
        return {
            "jobs/s": best.rate,
            "at once": best.at_once,
            "MiB": lean.mib,
            "at once, for MiB": lean.at_once,
            **{f"jobs/s with {sample.at_once} at once": sample.rate for sample in self.swept},
            **{f"MiB with {sample.at_once} at once": sample.mib for sample in self.swept},
        }


class AgainstTheFastest(Ratio):
    """Whatever the unit, the rival is the one with the best rate."""

    def judge(self, results: Results) -> Outcome:
        rivals = sorted(self.rivals, key=lambda trial: results.median(trial, "jobs/s"))
        return Ratio.judge(replace(self, rivals=rivals[-1:]), results)


def rows_for(scenario: Scenario) -> list[Row]:
    def trials(entrants: Sequence[Entrant]) -> list[Trial]:
        # One job will do, since each sample brings its own backlog.
        return [Trial(scenario.title, one.contender, 1, AtItsBest(one, scenario), rounds=ROUNDS) for one in entrants]

    coroutines, threads = trials([COROUTINES, THREADS])
    python, node, threaded = map(trials, (PYTHON_PEERS, NODE_PEERS, THREADED_PEERS))
    comparisons = [
        ("coroutines / fastest Python peer", "jobs/s", coroutines, python, at_least(4)),
        ("coroutines / BullMQ", "jobs/s", coroutines, node, at_least(1.5)),
        ("coroutines' memory / fastest Python peer's", "MiB", coroutines, python, below(1)),
        ("coroutines' memory / BullMQ's", "MiB", coroutines, node, below(1)),
        ("threads / Dramatiq or Celery", "jobs/s", threads, threaded, at_least(1.5)),
    ]
    return [AgainstTheFastest(f"{scenario.title}: {label}", *rest) for label, *rest in comparisons]


def side_by_side(mode: Mode) -> list[Row]:
    return [row for scenario in SCENARIOS.values() for row in rows_for(scenario)]
