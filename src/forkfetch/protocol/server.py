"""The server itself: whether it is there, and whether forkfetch can work with it."""

import contextlib
from collections.abc import Sequence
from typing import cast

from forkfetch.protocol import places, rights
from forkfetch.protocol.keys import FORMAT_NUMBER, FORMAT_WHILE_MIGRATING
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Forbidden, Misconfigured, Refused, StoreError, Unavailable

_TRY_SCRIPTING = Script("inspect/state", "try_scripting")


class NotMigrated(Misconfigured):
    """The data is in an earlier format. Only a master can go on, by migrating it."""


def ping(connection: Connection) -> None:
    connection.call("PING")


def shut_down(connection: Connection) -> None:
    connection.call("SHUTDOWN")


def info(connection: Connection) -> dict[str, str]:
    """INFO's fields, or none where a hosted Redis forbids the command."""
    try:
        lines = connection.call("INFO").decode(errors="replace").splitlines()
    except Unavailable:
        raise
    except Refused as error:
        if connection.resp is None:  # Not INFO but the connection was refused.
            raise error if isinstance(error, Misconfigured) else Unavailable(str(error)) from None
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def memory(facts: dict[str, str]) -> tuple[int, int]:
    """The bytes in use, and the most that may be, or 0."""
    return int(facts.get("used_memory", 0)), int(facts.get("maxmemory", 0))


def _refuse_sentinel(connection: Connection, facts: dict[str, str]) -> None:
    if "sentinel" in (facts.get("redis_mode"), facts.get("server_mode")):
        raise Misconfigured(f"{connection.address} is a Sentinel. Write the URL as redis+sentinel://host:port/service.")


def _stored_format(connection: Connection) -> bytes | None:
    """With no namespace it also names keys of two slots, which even a Cluster of one node refuses."""
    keys = connection.keys
    across_slots = [] if keys.prefix else [("EVAL", "return", 2, keys.format, keys.nothing)]
    stored, *others = connection.try_each([("GET", keys.format), *across_slots])
    for reply in (stored, *(other for other in others if type(other) is Misconfigured)):
        if isinstance(reply, StoreError):
            raise connection.failed(reply)
    return cast(bytes | None, stored)


def _has_earlier_keys(connection: Connection) -> bool:
    """The producers of an earlier release may have written to a Redis that no master has marked with a format."""
    kinds = {"index": b"hash", "locks": b"zset", "schedules": b"zset"}
    found = connection.pipeline(("TYPE", f"{connection.keys.prefix}forkfetch:{name}") for name in kinds)
    return any(kind == wanted for kind, wanted in zip(found, kinds.values(), strict=True))


def check_format(connection: Connection) -> None:
    try:
        stored = _stored_format(connection)
    except Refused as error:
        if "WRONGTYPE" in str(error):
            raise Refused(f"The key {connection.keys.format} must be a string. Rename or delete it.") from None
        if isinstance(error, Forbidden):
            _refuse_sentinel(connection, info(connection))
        raise
    if stored == FORMAT_NUMBER.encode() or (stored is None and not _has_earlier_keys(connection)):
        return
    if stored == FORMAT_WHILE_MIGRATING.encode():
        raise NotMigrated(
            f"The data in {connection.address} is being migrated to format {FORMAT_NUMBER}. Wait for the master that "
            "is doing that or, if none is running, start a master of this release, which finishes the migration."
        )
    if stored is None or stored in (b"1", b"2"):
        raise NotMigrated(
            f"The data in {connection.address} is in the format of an earlier release. Stop every process of that "
            f"release, and start a master of this one, which migrates the data to format {FORMAT_NUMBER}."
        )
    raise Misconfigured(
        f"The data in {connection.address} has format {stored[:20].decode(errors='replace')!r}, and this release "
        f"reads up to format {FORMAT_NUMBER}. Upgrade forkfetch."
    )


def _try_scripts_and_lmove(connection: Connection) -> None:
    """Trying works even where INFO and MULTI are forbidden. Some refusals, such as a full Redis's, are no obstacle."""
    nothing = connection.keys.nothing
    scripting = ("EVAL", "return", 1, nothing), ("EVALSHA", "0" * 40, 1, nothing)
    for command in (*scripting, ("LMOVE", nothing, nothing, "LEFT", "LEFT")):
        try:
            connection.call(*command)
        except (Unavailable, Misconfigured):
            raise
        except Refused:
            pass
    if lack := connection.run(_TRY_SCRIPTING, {}):
        raise Misconfigured(f"The scripts of {connection.address} {lack.decode(errors='replace')}")


def _known_queues(connection: Connection) -> list[str]:
    with contextlib.suppress(Refused):  # The checks that follow say why.
        return places.queue_names(connection)
    return []


def check(connection: Connection, identity: str | None = None, queues: Sequence[str] = ()) -> dict[str, str]:
    """Raise Misconfigured unless a master can run, if need be after a migration. Returns INFO's fields.

    For a tool, which names no master, that is one on this host that serves every queue.
    """
    facts = info(connection)
    _refuse_sentinel(connection, facts)
    rights.check_commands(connection)
    rights.check_keys(connection, identity, queues or _known_queues(connection) or ["default"])
    with contextlib.suppress(NotMigrated):
        check_format(connection)
    _try_scripts_and_lmove(connection)
    return facts


def eviction_risk(facts: dict[str, str]) -> str | None:
    policy = facts.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return None
    return f"Redis has maxmemory-policy {policy}, so it may DELETE JOBS when it is full. Set it to noeviction."
