"""The reaper's calls (lua/scripts/reaper.lua)."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from forkfetch.logs.logger import log
from forkfetch.protocol import problems, scans, search
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Forbidden

_LIST_IDS = Script("scripts/reaper", "list_ids")
_LOOK = Script("scripts/reaper", "look")
_REAP = Script("scripts/reaper", "reap")
_UNLIST_LAPSED_LOCKS = Script("scripts/reaper", "unlist_lapsed_locks")


class Lost(NamedTuple):
    jid: str
    name: str
    held_lock: bool


class Unseen:
    """The records and tombstones whose jobs a pass has yet to find. Each generator makes one short call in a step.

    `began` is when the pass did, by Redis's clock. If the ids are kept `in_redis`, none crosses the network.
    """

    def __init__(self, connection: Connection, began: float, count: int, *, in_redis: bool) -> None:
        self._connection = connection
        self._request = {"began": began, "count": count, "in_redis": in_redis}
        self._ids: set[bytes] = set()
        self._some_lack_token = False
        self.count = 0

    def list_all(self) -> Iterator[None]:
        while self._connection.run(_UNLIST_LAPSED_LOCKS, {}):
            yield
        try:
            yield from self._list("records")
        except Forbidden as error:
            log.warning("Without HSCAN, the reaper finds only the lost jobs that hold a lock. %s", error)
            yield from self._list("locks")
        yield from self._list("tombstones")

    def _list(self, source: str) -> Iterator[None]:
        def read(cursor: str) -> Any:
            return self._connection.run(_LIST_IDS, self._request | {"cursor": cursor, "of": source})

        for count, without_token, ids in scans.pages(self._connection, read):
            self.count += count
            self._some_lack_token |= without_token > 0
            self._ids.update(ids)
            yield

    def look_in(self, places: Iterable[Place]) -> Iterator[None]:
        request = self._request | {"decodes": self._some_lack_token}
        for _, ids in search.pages(self._connection, _LOOK, request, places):
            self._ids.difference_update(ids)
            yield

    def reap(self) -> Iterator[list[Lost]]:
        ids, done = [*self._ids], 0
        while done < len(ids) or self._request["in_redis"]:
            count, lost = problems.run(self._connection, _REAP, self._request, *ids[done : done + JOBS_PER_SCRIPT])
            if not count:
                return
            done += count
            yield [Lost(jid.decode(), name.decode(), bool(held_lock)) for jid, name, held_lock in lost]
