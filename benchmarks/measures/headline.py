"""A few rows of the other measures, for a short run after a change to the exchange."""

from benchmarks.measures import drain, options, release, waiting
from benchmarks.measures.waiting.scenarios import SCENARIOS
from benchmarks.rows import Row
from benchmarks.trials import Mode


def rows(mode: Mode) -> list[Row]:
    return [
        drain.noop_against_chasquimq(mode),
        drain.results_against_chasquimq(mode),
        waiting.against_chasquimq(SCENARIOS["sleep"]),
        waiting.results_against_chasquimq(),
        options.new_limit_keys(mode),
        release.plain_drain(),
    ]
