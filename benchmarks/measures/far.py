"""The main rows again, with 1 ms added to each round trip to Redis. They have no targets."""

from dataclasses import replace

from benchmarks.measures import drain, enqueue, pickup
from benchmarks.rows import Ratio, Row
from benchmarks.trials import FAR, FAR_LABEL, Mode, Trial

ROUNDS = 3


def far(trial: Trial, share: float) -> Trial:
    return replace(trial, jobs=max(round(trial.jobs * share), 30), rounds=ROUNDS, latency=FAR)


def main_rows(mode: Mode) -> list[Row]:
    # Each with the share of its jobs, and of its rivals', that takes about as long as all did.
    chosen = [
        (drain.noop(mode), 0.7, 0.3),
        (drain.one_at_a_time(mode), 0.1, 0.3),
        (drain.results_kept(mode), 0.7, 0.3),
        (drain.under_django(mode), 1, 0.3),
        (drain.cpu_bound(mode), 1, 1),
        (pickup.one_queue(mode), 0.7, 0.7),
        (enqueue.single(mode), 0.05, 0.15),
    ]
    return [
        Ratio(
            row.label + FAR_LABEL,
            row.unit,
            far(row.ours, our_share),
            [far(rival, their_share) for rival in row.rivals],
            replace(row.target, text=""),
        )
        for rows, our_share, their_share in chosen
        for row in rows
        if isinstance(row, Ratio)
    ]
