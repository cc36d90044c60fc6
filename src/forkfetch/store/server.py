"""The server itself: whether it is there, and whether forkfetch can work with it."""

from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import Misconfigured, Refused, Unavailable

FORMAT_VERSION = 1

_CLUSTER_ERRORS = ("CROSSSLOT", "MOVED", "CLUSTERDOWN")
_SCRIPTING = (("EVAL", "return", "0"), ("EVALSHA", "0" * 40, "0"))


def _cluster_refusal(connection: Connection) -> Misconfigured:
    return Misconfigured(
        f"{connection.address} is a Redis Cluster, where jobs cannot move atomically between keys. "
        "Use a single Redis, alone or under Sentinel."
    )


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
            raise Unavailable(str(error)) from None
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_format(connection: Connection) -> None:
    try:
        stored = connection.call("GET", connection.keys.format)
    except Refused as error:
        if str(error).startswith(_CLUSTER_ERRORS):
            raise _cluster_refusal(connection) from None
        raise
    if stored is not None and not (stored.isdigit() and int(stored) <= FORMAT_VERSION):
        raise Misconfigured(
            f"The data in {connection.address} has format {stored[:20].decode(errors='replace')!r}, and this release "
            f"reads up to format {FORMAT_VERSION}. Upgrade forkfetch."
        )


def _judge_refusal(connection: Connection, command: str, error: str, facts: dict[str, str]) -> None:
    """Some refusals, such as a full Redis's, are no obstacle."""
    if error.startswith(_CLUSTER_ERRORS):
        raise _cluster_refusal(connection) from None
    if error.startswith("NOPERM"):
        raise Misconfigured(f"The user of {connection.address} needs more rights: {error}") from None
    if "unknown command" in error:
        raise Misconfigured(
            f"Redis {facts.get('redis_version', 'of unknown version')} at {connection.address} has no {command}. "
            "Use Redis 6.2 or later, or Valkey, with that command enabled."
        ) from None


def check(connection: Connection) -> dict[str, str]:
    """Raise Misconfigured unless workers can run here. Returns INFO's fields."""
    facts = info(connection)
    if "sentinel" in (facts.get("redis_mode"), facts.get("server_mode")):
        raise Misconfigured(f"{connection.address} is a Sentinel. Write the URL as redis+sentinel://host:port/service.")
    # Trying works even where INFO is forbidden. LMOVE's keys are in different slots, which Cluster refuses.
    for command in (("LMOVE", connection.keys.nothing, connection.keys.nothing + ":else", "LEFT", "LEFT"), *_SCRIPTING):
        try:
            connection.call(*command)
        except Unavailable:
            raise
        except Refused as error:
            _judge_refusal(connection, command[0], str(error), facts)
    check_format(connection)
    return facts


def eviction_risk(facts: dict[str, str]) -> str | None:
    policy = facts.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return None
    return f"Redis has maxmemory-policy {policy}, so it may DELETE JOBS when it is full. Set it to noeviction."
