"""A run resumes from the last checkpoint that was confirmed or a later one, and a replaced run stores none.

A run that stored one held its job at the time. So such runs had the job in the order in which they started.
"""

import math
from collections.abc import Iterator

from chaos import causes
from chaos.history import Access, History
from chaos.journal import Event


def _is_stale(value: int, accesses: list[Access], since: float) -> bool:
    """Whether this is the wrong value to find in a read that began then."""
    places = {each.value: (each.run.start, each.at) for each in accesses if each.event == Event.SAVING}
    places[0] = -math.inf, -math.inf
    confirmed = [places[each.value] for each in accesses if each.event == Event.SAVED and each.at < since]
    return value not in places or places[value] < max(confirmed, default=places[0])


def _stored_when_replaced(accesses: list[Access]) -> bool:
    sent_at = {each.value: each.at for each in accesses if each.event == Event.SAVING}
    saved = [each for each in accesses if each.event == Event.SAVED]
    return any(one.run.start < other.run.start < sent_at[one.value] for one in saved for other in saved)


def lost(history: History) -> Iterator[str]:
    """A run whose master was cut off may read after its job has ended elsewhere, and so find none."""
    buried = {burial.number for burial in history.dead}
    for number, accesses in history.accesses.items():
        job = history.jobs[number]
        for event, run, value, _ in accesses:
            if event == Event.RESUMED and _is_stale(value, accesses, run.start) and (value or not causes.in_lapse(run)):
                yield f"{job} resumed from the wrong one at {run.start:.3f}"
        if number in buried and _is_stale(history.kept_checkpoints.get(number, 0), accesses, math.inf):
            yield f"{job} is dead without its last"
        if _stored_when_replaced(accesses):
            yield f"{job} stored one after its next run had started"
