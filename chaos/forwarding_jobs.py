"""Jobs that enqueue a job, whether or not Redis is full. Each run is the producer of a job with a new number."""

import contextlib
import os
from collections.abc import Iterator

from chaos import terms
from chaos.app import app, recorded
from chaos.jobs import succeed
from chaos.journal import Event
from chaos.terms import Kind
from chaos.working import journal
from forkfetch import EnqueueError


@app.job(queue="other")
def forwarded(number: int) -> None:
    succeed(Kind.FORWARDED, number)


def _new_number() -> int:
    with open(os.environ["CHAOS_JOURNAL"] + ".forwarded", "ab", buffering=0) as counter:
        counter.write(b".")
        return terms.FIRST_FORWARDED + counter.tell()


@contextlib.contextmanager
def _offered() -> Iterator[int]:
    """Any error but a lack of room leaves the job in doubt."""
    number = _new_number()
    journal.add(Event.OFFERED, Kind.FORWARDED, number, 1)
    try:
        yield number
    except EnqueueError as error:
        if "Redis is full" in str(error):
            journal.add(Event.REFUSED, Kind.FORWARDED, number, 1)
    else:
        journal.add(Event.CONFIRMED, Kind.FORWARDED, number, 1)


@app.job
def forwarding(number: int) -> None:
    with recorded(Kind.FORWARDING, number), _offered() as next_number:
        forwarded.enqueue(next_number)


@app.job
async def async_forwarding(number: int) -> None:
    with recorded(Kind.ASYNC_FORWARDING, number), _offered() as next_number:
        await forwarded.aenqueue(next_number)
