"""Batches, their joins, and cancelling."""

from benchmarks.measures.workflows import big_batch, cancels, fan_out
from benchmarks.rows import Row
from benchmarks.trials import Mode


def batches_and_cancels(mode: Mode) -> list[Row]:
    return [*big_batch.tenfold(mode), *fan_out.against_a_chord(mode), *cancels.in_any_backlog(mode)]
