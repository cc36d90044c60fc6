"""The probes' verdicts. Each gives what is wrong, or None."""

import time

from forkfetch.system.process_context import ProcessContext


def stall(context: ProcessContext) -> str | None:
    master_state, settings = context.shared.master_state, context.settings
    # One round may wait out a name lookup, each Sentinel, a connection and a reply. A restart would cure none of them.
    allowed = max(3 * settings.heartbeat_ttl, (6 + 2 * len(context.address.sentinels)) * settings.redis_patience)
    silence = time.monotonic() - master_state.last_round
    if master_state.stopping or silence <= allowed:
        return None
    return f"the master's loop has not turned for {silence:.0f} s"


def unreadiness(context: ProcessContext) -> str | None:
    master_state = context.shared.master_state
    if master_state.stopping:
        return "stopping"
    if master_state.quiet:
        return "quiet"
    if not master_state.registered:
        return "waiting for Redis"
    if not any(slot.state.can_fetch for slot in context.shared.slots):
        return "no worker can fetch"
    return stall(context)
