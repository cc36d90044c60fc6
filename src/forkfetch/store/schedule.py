"""What falls due with time: scheduled and retrying jobs, cron ticks, and the oldest of the dead."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.store.connection.connection import Link
from forkfetch.store.moves import Place
from forkfetch.store.scripts import Script

_AGENDA = Script("schedule/next_due")
_DUE = Script("schedule/due_jobs")
_TRIM_DEAD = Script("schedule/trim_dead")
_START_CRON = Script("schedule/start_cron")
_BACKLOG = Script("schedule/backlog")


class Agenda(NamedTuple):
    """Times are by Redis's clock."""

    now: float
    dead: float
    schedule_due: float
    retry_due: float
    limits_due: float


def agenda(link: Link) -> Agenda:
    return Agenda(*map(float, link.run(_AGENDA)))


def due(link: Link, place: Place, most: int) -> list[bytes]:
    return list(link.run(_DUE, place.key, most))


def trim_dead(link: Link, cap: int) -> list[bytes]:
    return list(link.run(_TRIM_DEAD, cap))


def last_tick(link: Link, cron: str) -> int:
    return int(link.run(_START_CRON, cron))


def backlog(link: Link, queues: Sequence[str]) -> int:
    return int(link.run(_BACKLOG, *queues))
