"""A steady producer: `python -m chaos.producer SEED FIRST_NUMBER JOBS SECONDS KIND...`, until JOBS are confirmed."""

import sys
import time
from random import Random

from chaos import terms
from chaos.journal import Event
from chaos.mix import MIX
from chaos.terms import Kind
from chaos.working import journal
from forkfetch import EnqueueError

CATCH_UP = 3  # How many times its pace it may go at after an outage.


def offer(kind: Kind, first: int) -> int:
    """Returns how many jobs were confirmed. None is ever offered twice."""
    job, _, count = MIX[kind]
    if delay := terms.delay(kind, first):
        job = job.using(delay=delay)
    calls = [(each, terms.large_text(each)) if kind == Kind.LARGE else (each,) for each in range(first, first + count)]
    journal.add(Event.OFFERED, kind, first, count)
    try:
        confirmed = job.enqueue_many(calls)
    except EnqueueError as error:
        if str(error).startswith("Nothing was enqueued"):
            journal.add(Event.REFUSED, kind, first, count)
        time.sleep(0.05)
        return 0
    journal.add(Event.CONFIRMED if confirmed else Event.DUPLICATE, kind, first, count)
    return confirmed


def produce(random: Random, number: int, total: int, seconds: float, kinds: list[Kind]) -> None:
    began, confirmed = time.monotonic(), 0
    weights = [MIX[kind][1] for kind in kinds]
    while confirmed < total:
        [kind] = random.choices(kinds, weights)
        count = offer(kind, number)
        number, confirmed = number + MIX[kind][2], confirmed + count
        least = seconds * max(count, 1) / total / CATCH_UP
        time.sleep(max(began + seconds * confirmed / total - time.monotonic(), least))


if __name__ == "__main__":
    seed, first_number, jobs, duration, *names = sys.argv[1:]
    produce(Random(seed), int(first_number), int(jobs), float(duration), [Kind[name] for name in names])
