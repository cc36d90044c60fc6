"""Moves due jobs to their queues, and keeps the dead set within its cap."""

import time

from forkfetch.encoding.payloads import readable
from forkfetch.runtime.logs import log
from forkfetch.store import moves, schedule
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Move, Place

_STEP = 200


def _promotion(place: Place, text: bytes) -> Move:
    job = readable(text)
    if job is None:
        log.error("Moving an entry of %s that is not a job to the dead set, unchanged.", place.key)
        return moves.untouched(place, text, "dead")
    return moves.move(place, job, "back", text=job.edited(enqueued_at=time.time(), queue=job.queue))


def promote(connection: Connection, place: Place) -> None:
    """One step. Other masters may read the same jobs; each still moves once."""
    moves.apply(connection, [_promotion(place, text) for text in schedule.due(connection, place, _STEP)])


def trim_dead(connection: Connection, cap: int) -> None:
    if dropped := schedule.trim_dead(connection, cap):
        names = ", ".join(str(readable(text) or "an unreadable entry") for text in dropped)
        log.warning("Dropped the %d oldest dead jobs, as App(max_dead=...) is %d: %s", len(dropped), cap, names)
