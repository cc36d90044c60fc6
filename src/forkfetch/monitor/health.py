"""The probes' verdicts. Each gives what is wrong, or None."""

import time

from forkfetch.runtime.process_context import Crew


def stall(crew: Crew) -> str | None:
    vitals, settings = crew.board.vitals, crew.settings
    # One turn may wait out a name lookup, each Sentinel, a connection and a reply. A restart would cure none of them.
    allowed = max(3 * settings.heartbeat_ttl, (6 + 2 * len(crew.address.sentinels)) * settings.redis_patience)
    silence = time.monotonic() - vitals.last_turn
    if vitals.stopping or silence <= allowed:
        return None
    return f"the master's loop has not turned for {silence:.0f} s"


def unreadiness(crew: Crew) -> str | None:
    vitals = crew.board.vitals
    if vitals.stopping:
        return "stopping"
    if vitals.quiet:
        return "quiet"
    if not vitals.registered:
        return "waiting for Redis"
    if not any(seat.state.can_fetch for seat in crew.board.seats):
        return "no worker can fetch"
    return stall(crew)
