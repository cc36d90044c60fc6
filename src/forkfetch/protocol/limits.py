"""What a job needs in order to start, and the housekeeper's care of those that wait."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol import problems, scans
from forkfetch.protocol.header import Limit
from forkfetch.protocol.keys import SUSPECT_LIMIT
from forkfetch.protocol.locks import Claim
from forkfetch.protocol.payloads import CrashGroup
from forkfetch.protocol.records import NewRecord
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_WAKE = Script("scripts/housekeeping", "wake_limits")
_RECHECK = Script("scripts/housekeeping", "recheck_limits")
_RENEW_VERSION = Script("scripts/housekeeping", "renew_version")


Verdict = Literal["go", "gone", "locked"]


class Version(msgspec.Struct, frozen=True):
    """A hash of the limits that an app declares, and for how many seconds an announcement of it holds."""

    hash: str
    ttl: float


class Wait(msgspec.Struct, frozen=True):
    """A job waits on `limit`, placed by the time `since`, by the judgement of this version of the limits.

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


class Holder(NamedTuple):
    """The jid of its first job, and the limits whose permits it has, those of size one first."""

    jid: str
    limit_ids: list[str]


Holders = dict[str, Holder]  # Those of one session, by name.


def read_holders(fields: list[bytes]) -> Holders:
    entries = zip(fields[::2], map(msgspec.json.decode, fields[1::2]), strict=True)
    return {name.decode(): Holder(jid, limit_ids) for name, (jid, *limit_ids) in entries}


class Needs(msgspec.Struct, omit_defaults=True):
    """What a job needs in order to start."""

    limits: list[Limit]
    jid: str
    name: str
    record: NewRecord | None = None  # Made if the job has none.
    claim: Claim | None = None  # The job may not start while another holds this lock.
    unlock: str | None = None  # The digest of a lock that ends as the job starts.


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
