"""Moves due jobs to their queues, and keeps the dead set within its cap."""

import time
from collections.abc import Iterable

from forkfetch.logs.logger import log
from forkfetch.protocol import moves, places, schedule
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.payloads import readable
from forkfetch.protocol.places import Place
from forkfetch.redis import Connection


def _promotion(place: Place, text: bytes) -> Move:
    job = readable(text)
    if job is None:
        return moves.burial_unread(place, text, f"it was in {place.key} and is not a job")
    text = job.edited(enqueued_at=time.time(), queue=job.queue, to_front=None)
    return moves.move(
        place, job, "front" if place.kind == "schedule" and job.get("to_front", bool) else "back", text=text
    )


def promotions(due: Iterable[tuple[Place, bytes]]) -> list[Move]:
    """The moves for jobs that are given in the order that they fell due."""
    made = [_promotion(place, text) for place, text in due]
    to_front = [move for move in reversed(made) if move.how.to == "front"]  # The first to be due ends up first.
    return [move for move in made if move.how.to != "front"] + to_front


def promote(connection: Connection, name: places.SetName, largest: int) -> None:
    """One step. Other masters may read the same jobs; each still moves once."""
    place = places.of_set(connection.keys, name)
    step = promotions((place, text) for text in schedule.due(connection, place, JOBS_PER_SCRIPT, largest))
    for move, answer in zip(step, moves.apply(connection, step), strict=True):
        if move.how.to == "dead" and answer is Answer.MOVED:
            log.error("Moved an entry of %s that is not a job to the dead set, unchanged.", place.key)


def trim_dead(connection: Connection, cap: int) -> None:
    if dropped := schedule.trim_dead(connection, cap):
        names = ", ".join(str(readable(text) or "an unreadable entry") for text in dropped)
        log.warning("Dropped the %d oldest dead jobs, as App(max_dead=...) is %d: %s", len(dropped), cap, names)
