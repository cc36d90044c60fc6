"""Masters: their registry entries and heartbeats, and taking over from a dead one."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from forkfetch.protocol import problems
from forkfetch.protocol.keys import SUSPECT_LIMIT
from forkfetch.protocol.limits import Holders, read_holders
from forkfetch.protocol.payloads import encode
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.working_lists import Held
from forkfetch.redis import Connection

_HEARTBEAT = Script("scripts/masters", "heartbeat")
_REPORT_WORK = Script("scripts/masters", "report_work")
_CHECK_PEERS = Script("scripts/masters", "check_peers")
_FENCE_DEAD_MASTER = Script("scripts/masters", "fence_dead_master")
_TAKE_LEASE = Script("scripts/masters", "take_lease")
_UNREGISTER = Script("scripts/masters", "unregister")

BEATS_PER_TTL = 10


class Entry(msgspec.Struct, frozen=True):
    """`pid_space` and `started` prove which process it is, if the system can tell."""

    host: str = ""
    pid: int = 0
    name: str | None = None
    pid_space: str | None = None
    started: str | None = None
    registered_at: float = 0
    ttl: float = 20
    is_concurrent: bool = False
    has_finish_hooks: bool = False

    @property
    def beat(self) -> float:
        return self.ttl / BEATS_PER_TTL

    @property
    def grace(self) -> float:
        """How long it must stay missing to be dead."""
        return 3 * self.beat

    @property
    def left_after_missed_beat(self) -> float:
        return self.ttl - 1.5 * self.beat


class Counts(NamedTuple):
    processed: int = 0
    failed: int = 0


class PeerStatus(NamedTuple):
    """`left` is what its heartbeat key has to live; if that is gone, `missing_for` is for how long."""

    identity: str
    entry: Entry
    left: float | None
    missing_for: float


class Estate(NamedTuple):
    """`holders` are by their session's name. `suspect` is the jid of the job that ran as the suspect, if one did."""

    lists: list[Held]
    holders: dict[str, Holders]
    suspect: str | None


def beat(
    connection: Connection, identity: str, entry: Entry, counts: Counts, confirmed: Counts, fields: Mapping[str, object]
) -> tuple[bytes | None, list[str], bool]:
    """Returns a signal left for this master, if any, the sessions that Redis has for it, and whether it is new."""
    today = time.strftime("%Y-%m-%d", time.gmtime())
    request = {
        "identity": identity, "ttl": entry.ttl, "today": today, "counts": counts,
        "confirmed": confirmed, "fields": {name: str(value) for name, value in fields.items()},
    }  # fmt: skip
    signal, sessions, is_new = connection.run(_HEARTBEAT, request, encode(entry))
    return signal, [session.decode() for session in sessions], bool(is_new)


def report_work(connection: Connection, identity: str, ttl: float, work: Mapping[str, bytes]) -> None:
    connection.run(_REPORT_WORK, {"identity": identity, "ttl": ttl, "workers": list(work)}, *work.values())


def take_lease(connection: Connection, key: str, identity: str, seconds: float) -> float | None:
    """Redis's time, if this master now has it."""
    now = connection.run(_TAKE_LEASE, {"key": key, "identity": identity, "seconds": seconds})
    return None if now is None else float(now)


def read_entry(text: bytes) -> Entry:
    try:
        return msgspec.json.decode(text, type=Entry)
    except ValueError:
        return Entry()  # Its jobs must be recovered all the same.


def check_peers(connection: Connection, identity: str, lease: float, *, ignore_lease: bool) -> list[PeerStatus]:
    request = {"identity": identity, "lease": lease, "ignore_lease": ignore_lease}
    return [
        PeerStatus(other.decode(), read_entry(entry), None if left == -2 else left / 1000, float(age))
        for other, entry, left, age in connection.run(_CHECK_PEERS, request)
    ]


def fence_dead_master(connection: Connection, peer: PeerStatus, *, known_gone: bool) -> Estate | None:
    """What a dead master has left, or None if it has beaten since its status was read."""
    allowed = {"grace": peer.entry.grace, "most_left": peer.entry.left_after_missed_beat}
    reply = connection.run(_FENCE_DEAD_MASTER, {"identity": peer.identity, "known_gone": known_gone, **allowed})
    if reply is None:
        return None
    holders, suspect = {}, None
    for session in (f"{peer.identity}:{serial.decode()}" for serial in reply[0]):
        holders[session] = read_holders(connection.call("HGETALL", connection.keys.holders + session))
        for jid, limit_ids in holders[session].values():
            suspect = jid if SUSPECT_LIMIT + peer.identity in limit_ids else suspect
    return Estate([Held.read(*each) for each in reply[1]], holders, suspect)


def unregister(connection: Connection, identity: str, *, only_if_silent: bool) -> bool:
    return bool(problems.run(connection, _UNREGISTER, {"identity": identity, "only_if_silent": only_if_silent}))
