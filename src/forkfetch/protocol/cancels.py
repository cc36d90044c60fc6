"""Cancelling one job: by its record if it has one, and else by a search."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

from forkfetch.protocol import moves, places, problems, scans, search
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.places import PAGE, Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_CANCEL = Script("scripts/jobs", "cancel")
_CANCELLING_HERE = Script("scripts/housekeeping", "cancelling_here")

CANCELLED = "it was cancelled"

_Verdict = Literal["cancelled", "ended", "running", "unknown"]


def _ask(connection: Connection, request: dict[str, object], *text: bytes) -> _Verdict:
    verdict: _Verdict = problems.run(connection, _CANCEL, request, *text).decode()
    return verdict


def _cancel_found(connection: Connection, place: Place, job: Payload) -> bool:
    if place.kind == "working":
        return _ask(connection, {"jid": job.jid, "running": True, "list": place.key}, job.text) == "cancelled"
    return moves.apply(connection, [moves.move(place, job, "nowhere", reason=CANCELLED)]) == [Answer.MOVED]


def cancel(connection: Connection, jid: str, running: bool, may_search: bool = True) -> bool:
    """Whether the job was waiting, or `running`, and will now never start again."""
    if (verdict := _ask(connection, {"jid": jid, "running": running})) != "unknown" or not may_search:
        return verdict == "cancelled"
    # A run that fails or is interrupted takes its job back to where the search has been, so then it goes round twice.
    route = (places.pending, places.working_lists) * 2 if running else (places.pending,)
    return any(
        _cancel_found(connection, place, job) for some in route for place, job in search.find(connection, some, jid)
    )


def cancelling_here(connection: Connection, identity: str, gone: Sequence[str]) -> dict[str, set[str]]:
    """By working list, the jids of this master's jobs that are to be stopped. Those `gone` were not found last time."""
    prefix, left = f"{connection.keys.working}{identity}:", map(str.encode, gone)

    def read(cursor: str) -> Any:
        return connection.run(_CANCELLING_HERE, {"lists": prefix, "cursor": cursor}, *islice(left, PAGE))

    by_list: dict[str, set[str]] = {}
    for [found] in scans.pages(connection, read):
        for jid, key in found:
            by_list.setdefault(key.decode(), set()).add(jid.decode())
    return by_list
