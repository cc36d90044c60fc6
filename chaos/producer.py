"""A steady producer: `python -m chaos.producer SEED FIRST_NUMBER JOBS SECONDS POISON`, until JOBS are confirmed."""

import sys
import time
from random import Random

from chaos import jobs, terms
from chaos.jobs import journal
from chaos.journal import Event
from chaos.terms import Kind
from forkfetch import EnqueueError

# Each kind's job, how often it is picked, and how many are then sent together.
MIX = {
    Kind.FAST: (jobs.fast, 100, 200),
    Kind.SLOW: (jobs.slow, 40, 1),
    Kind.FLAKY: (jobs.flaky, 30, 4),
    Kind.DOOMED: (jobs.doomed, 10, 1),
    Kind.UNIQUE: (jobs.unique, 200, 1),
    Kind.LIMITED: (jobs.limited, 10, 12),
    Kind.RATED: (jobs.rated, 4, 30),
    Kind.DELAYED: (jobs.delayed.using(delay=terms.DELAY), 20, 20),
    Kind.TRACKED: (jobs.tracked, 30, 60),
    Kind.POISON: (jobs.poison, 2, 1),
}
CATCH_UP = 3  # How many times its pace it may go at after an outage.


def offer(kind: Kind, first: int) -> int:
    """Returns how many jobs were confirmed. None is ever offered twice."""
    job, _, count = MIX[kind]
    journal.add(Event.OFFERED, kind, first, count)
    try:
        confirmed = job.enqueue_many((number,) for number in range(first, first + count))
    except EnqueueError as error:
        if str(error).startswith("Nothing was enqueued"):
            journal.add(Event.REFUSED, kind, first, count)
        time.sleep(0.05)
        return 0
    journal.add(Event.CONFIRMED if confirmed else Event.REFUSED, kind, first, count)
    return confirmed


def produce(random: Random, number: int, total: int, seconds: float, poison: bool) -> None:
    began, confirmed = time.monotonic(), 0
    kinds = [kind for kind in MIX if poison or kind != Kind.POISON]
    weights = [MIX[kind][1] for kind in kinds]
    while confirmed < total:
        [kind] = random.choices(kinds, weights)
        count = offer(kind, number)
        number, confirmed = number + MIX[kind][2], confirmed + count
        time.sleep(max(began + seconds * confirmed / total - time.monotonic(), seconds * count / total / CATCH_UP))


if __name__ == "__main__":
    produce(Random(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), sys.argv[5] == "1")
