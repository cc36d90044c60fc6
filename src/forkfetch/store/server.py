"""The server itself: whether it is there, and whether forkfetch can work with it."""

from forkfetch.store import keys
from forkfetch.store.connection.connection import Away, Link, Misconfigured, Refused

FORMAT_VERSION = 1

_CLUSTER_ERRORS = ("CROSSSLOT", "MOVED", "CLUSTERDOWN")
_SCRIPTING = (("SCRIPT", "LOAD", "return"), ("EVAL", "return", "0"), ("EVALSHA", "0" * 40, "0"))


def _cluster_refusal(link: Link) -> Misconfigured:
    return Misconfigured(
        f"{link.address} is a Redis Cluster, where jobs cannot move atomically between keys. "
        "Use a single Redis, alone or under Sentinel."
    )


def ping(link: Link) -> None:
    link.call("PING")


def shut_down(link: Link) -> None:
    link.call("SHUTDOWN")


def info(link: Link) -> dict[str, str]:
    """INFO's fields, or none where a hosted Redis forbids the command."""
    try:
        lines = link.call("INFO").decode(errors="replace").splitlines()
    except Away:
        raise
    except Refused as error:
        if link.wire is None:  # Not INFO but the connection was refused.
            raise Away(str(error)) from None
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_format(link: Link) -> None:
    try:
        stored = link.call("GET", keys.FORMAT)
    except Refused as error:
        if str(error).startswith(_CLUSTER_ERRORS):
            raise _cluster_refusal(link) from None
        raise
    if stored is not None and not (stored.isdigit() and int(stored) <= FORMAT_VERSION):
        raise Misconfigured(
            f"The data in {link.address} has format {stored[:20].decode(errors='replace')!r}, and this release "
            f"reads up to format {FORMAT_VERSION}. Upgrade forkfetch."
        )


def _judge_refusal(link: Link, command: str, error: str, facts: dict[str, str]) -> None:
    """Some refusals, such as a full Redis's, are no obstacle."""
    if error.startswith(_CLUSTER_ERRORS):
        raise _cluster_refusal(link) from None
    if error.startswith("NOPERM"):
        raise Misconfigured(f"The user of {link.address} needs more rights: {error}") from None
    if "unknown command" in error:
        raise Misconfigured(
            f"Redis {facts.get('redis_version', 'of unknown version')} at {link.address} has no {command}. "
            "Use Redis 6.2 or later, or Valkey, with that command enabled."
        ) from None


def check(link: Link) -> dict[str, str]:
    """Raise Misconfigured unless workers can run here. Returns INFO's fields."""
    facts = info(link)
    if "sentinel" in (facts.get("redis_mode"), facts.get("server_mode")):
        raise Misconfigured(f"{link.address} is a Sentinel. Write the URL as redis+sentinel://host:port/service.")
    # Trying works even where INFO is forbidden. LMOVE's keys are in different slots, which Cluster refuses.
    for command in (("LMOVE", keys.NOTHING, keys.NOTHING + ":else", "LEFT", "LEFT"), *_SCRIPTING):
        try:
            link.call(*command)
        except Away:
            raise
        except Refused as error:
            _judge_refusal(link, command[0], str(error), facts)
    check_format(link)
    return facts


def eviction_risk(facts: dict[str, str]) -> str | None:
    policy = facts.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return None
    return f"Redis has maxmemory-policy {policy}, so it may DELETE JOBS when it is full. Set it to noeviction."
