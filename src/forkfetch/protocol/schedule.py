"""What falls due with time: scheduled and retrying jobs, and the oldest of the dead."""

from collections.abc import Sequence
from typing import NamedTuple

from forkfetch.protocol import problems
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_NEXT_DUE = Script("scripts/housekeeping", "next_due")
_DUE = Script("scripts/housekeeping", "due_jobs")
_TRIM_DEAD = Script("scripts/housekeeping", "trim_dead")
_BACKLOG = Script("inspect/state", "backlog")


class NextDue(NamedTuple):
    """Times are by Redis's clock."""

    now: float
    dead: float
    is_cancelling: float
    schedule_due: float
    retry_due: float
    limits_due: float
    batches_due: float
    schedules_due: float


def next_due(connection: Connection, within: float) -> NextDue:
    """What is not due `within` so many seconds counts as never due."""
    return NextDue(*map(float, connection.run(_NEXT_DUE, {"within": within})))


def due(connection: Connection, place: Place, most: int, largest: int) -> list[bytes]:
    return list(problems.run(connection, _DUE, {"source": place, "most": most, "largest": largest}))


def trim_dead(connection: Connection, cap: int) -> list[bytes]:
    return list(connection.run(_TRIM_DEAD, {"cap": cap}))


def backlog(connection: Connection, queues: Sequence[str]) -> int:
    return int(connection.run(_BACKLOG, {"queues": queues}))
