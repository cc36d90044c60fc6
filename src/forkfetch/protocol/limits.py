"""What a job needs in order to start, and the housekeeper's care of those that wait."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from forkfetch.protocol import problems, scans
from forkfetch.protocol.keys import SUSPECT_LIMIT
from forkfetch.protocol.payloads import CrashGroup, Lock
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_WAKE = Script("limits/wake_limits")
_RECHECK = Script("limits/recheck_limits")
_RENEW_VERSION = Script("limits/renew_version")


Verdict = Literal["go", "gone", "locked", "again"]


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
    """A job has waited on `limit` from the time `since`, by the judgement of this version of the limits.

    One that has `lost_race` was woken, by this limit or another, and found no room.
    """

    limit: Limit
    since: float
    version: Version
    lost_race: bool = False


def suspect_limit(identity: str) -> Limit:
    return Limit(SUSPECT_LIMIT + identity, 1)


def crash_group_limit(group: CrashGroup) -> Limit:
    return Limit(f"{group.size} suspects of crash {group.id}", group.size)


class Start(msgspec.Struct, omit_defaults=True):
    """The job may not start while another holds `claim`. `unlock` is the digest of a lock that ends as it starts.

    With `record_ttl`, even 0, its status is kept.
    """

    limits: list[Limit]
    jid: str
    name: str
    record_ttl: float | None = None
    woken_by: str | None = None
    nonce: str | None = None
    claim: Lock | None = None
    locked_since: float | None = None
    unlock: str | None = None
    lane: str | None = None
    since: float | None = None  # When it first waited.


class KeyParameter(msgspec.Struct, omit_defaults=True):
    """`position` counts from 1."""

    name: str
    position: int | None = None


class LimitPattern(msgspec.Struct, omit_defaults=True):
    """A limit, and the arguments that complete its id."""

    limit: Limit
    key: list[KeyParameter] | None = None
    key_is_tuple: bool = False


class JobNeeds(msgspec.Struct, omit_defaults=True):
    """What lets a fetch work out the Start of a job of this name."""

    name: str
    limits: list[LimitPattern]
    result_ttl: float | None = None


def wake_due(connection: Connection) -> None:
    problems.run(connection, _WAKE, {})


def renew_version(connection: Connection, version: Version) -> list[bytes]:
    """Returns the versions that have lapsed."""
    return list(connection.run(_RENEW_VERSION, version))


def recheck_in_pages(connection: Connection) -> Iterator[bool]:
    """Send every limit's waiters back to be judged anew, some in each step."""
    for limit_ids in scans.members(connection, connection.keys.limits, 500):
        connection.run(_RECHECK, {}, *limit_ids)
        yield True


def forget_versions(connection: Connection, versions: list[bytes]) -> None:
    connection.call("ZREM", connection.keys.limit_versions, *versions)
