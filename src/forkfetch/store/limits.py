"""Starting a job under its limits, and the housekeeper's care of those that wait."""

from typing import Literal

import msgspec

from forkfetch.encoding.payloads import Lock
from forkfetch.store.connection import Connection
from forkfetch.store.keys import SUSPECT_LIMIT
from forkfetch.store.scripts import Script

_ADMIT = Script("workers/admit")
_WAKE = Script("limits/wake_limits")
_RECHECK = Script("limits/recheck_limits")
_RENEW_VERSION = Script("limits/renew_version")


class Limit(msgspec.Struct, frozen=True, omit_defaults=True):
    """At most `size` jobs at once or, with `per`, starting in any `per` seconds."""

    id: str
    size: int
    per: float | None = None


class Version(msgspec.Struct, frozen=True):
    """A hash of the limits that an app declares, and for how many seconds an announcement of it holds."""

    hash: str
    ttl: float


class Wait(msgspec.Struct, frozen=True):
    """A job has waited on `limit` from the time `since`, by the judgement of this version of the limits."""

    limit: Limit
    since: float
    version: Version


def suspect_limit(identity: str) -> Limit:
    return Limit(SUSPECT_LIMIT + identity, 1)


class Start(msgspec.Struct, omit_defaults=True):
    """`token` names this one start. The job may not start while another holds `claim`."""

    limits: list[Limit]
    list: str
    jid: str
    name: str
    token: str
    claim: Lock | None = None
    unlock: Lock | None = None
    result_ttl: float | None = None
    woken_by: str | None = None

    @property
    def needs_redis(self) -> bool:
        return bool(self.limits or self.claim or self.unlock or self.result_ttl or self.woken_by)


def admit(connection: Connection, start: Start, text: bytes) -> Literal["go", "gone", "locked"] | Limit:
    """Returns the limit that is full, if that is why the job may not start."""
    verdict = connection.run(_ADMIT, start, text)
    if isinstance(verdict, int):
        return start.limits[verdict]
    return "go" if verdict == b"go" else "gone" if verdict == b"gone" else "locked"


def wake_due(connection: Connection) -> None:
    connection.run(_WAKE, {})


def renew_version(connection: Connection, version: Version) -> list[bytes]:
    """Returns the versions that have lapsed."""
    return list(connection.run(_RENEW_VERSION, version))


def recheck_page(connection: Connection, cursor: bytes) -> bytes:
    """Send some limits' waiters back to be judged anew. Start and end with the cursor b"0"."""
    next_cursor, found = connection.call("ZSCAN", connection.keys.limits, cursor, "COUNT", 500)
    connection.run(_RECHECK, {}, *found[::2])
    return bytes(next_cursor)


def forget_versions(connection: Connection, versions: list[bytes]) -> None:
    connection.call("ZREM", connection.keys.limit_versions, *versions)
