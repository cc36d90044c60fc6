"""Find how many jobs at once suit a contender best, by one rule for all."""

from collections.abc import Callable, Sequence

from benchmarks.contenders.waiting import Entrant
from benchmarks.measures.waiting.scenarios import Scenario
from benchmarks.measures.waiting.watch import Sample, ceiling

LADDER = (10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000, 3000, 5000, 7500, 10_000)
NEAR = 0.95  # Rates as close as this count as equal.


def fastest(samples: Sequence[Sample]) -> Sample:
    return max(samples, key=lambda sample: sample.rate)


def sweep(entrant: Entrant, scenario: Scenario, sample_at: Callable[[int], Sample]) -> list[Sample]:
    """Up until two steps in a row gain nothing, then down for as long as a lower setting could be faster."""
    rungs = [rung for rung in LADDER if rung <= min(entrant.most, scenario.most_at_once)]
    samples: list[Sample] = []
    for rung in (rung for rung in rungs if rung >= entrant.first):
        samples.append(sample_at(rung))
        if len(samples) > 2 and NEAR * fastest(samples[-2:]).rate < fastest(samples[:-2]).rate:
            break
    for rung in (rung for rung in reversed(rungs) if rung < entrant.first):
        if ceiling(rung) < fastest(samples).rate / NEAR:
            break
        samples.append(sample_at(rung))
    return samples
