"""Whether ten times the backlog changes the rate, or the memory of the workers or the producer."""

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.measures.drain import fill_and_drain
from benchmarks.rows import Ratio, Row, at_most, within
from benchmarks.trials import Mode, Trial

SAME_MEMORY = at_most(1.1)  # Room for the allocator's noise.


def tenfold(mode: Mode) -> list[Row]:
    big, small = (
        Trial(f"backlog of {jobs:,}", FORKFETCH, jobs, fill_and_drain)
        for jobs in (mode.big_backlog, mode.big_backlog // 10)
    )
    sizes = f"{big.jobs:,} / {small.jobs:,}"
    return [
        Ratio(f"backlog of {sizes}, rate", "jobs/s", big, [small], within(0.15)),
        Ratio(f"backlog of {sizes}, memory", "worker MiB", big, [small], SAME_MEMORY),
        Ratio(f"enqueue_many of {sizes}, memory", "producer MiB", big, [small], SAME_MEMORY),
    ]
