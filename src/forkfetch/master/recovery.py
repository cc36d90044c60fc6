"""Finding dead masters, and giving their jobs back."""

import time

from forkfetch.encoding.payloads import readable
from forkfetch.runtime import system
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import ProcessContext
from forkfetch.runtime.session_cleanup import MovePlan, newest_first
from forkfetch.store import registry
from forkfetch.store.connection import Connection
from forkfetch.store.moves import Guard
from forkfetch.store.registry import PeerStatus

_LONGEST_PAUSE = 2.0
_CAUSE = "its master and workers all died"


class Recovery:
    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self.pid_space = system.pid_space()
        self.due_at = 0.0
        self.awaiting_verdict = True  # While it is, checks do not wait for the lease.
        self.namesakes: dict[str, float] | None = None  # Those found at boot, and when each one's key would lapse.

    def check_peers(self, connection: Connection) -> None:
        pause, started = min(self.context.settings.beat, _LONGEST_PAUSE), time.monotonic()
        peers = registry.check_peers(connection, self.context.identity, 0.9 * pause, ignore_lease=self.awaiting_verdict)
        self._follow_namesakes(peers)
        waits = []
        for peer in peers:
            known_gone = self._known_gone(peer)
            wait = self._time_to_verdict(peer, known_gone)
            if wait is not None:
                waits.append(wait)
                if wait <= 0 and time.monotonic() - started < pause / 2:  # Our own heartbeat comes first.
                    self._recover(connection, peer, known_gone)
        self.awaiting_verdict = bool(waits)
        self.due_at = time.monotonic() + min([pause, *(max(wait, 0) + 0.01 for wait in waits)])

    def _follow_namesakes(self, peers: list[PeerStatus]) -> None:
        """We succeed a master of our name only if it never beats after our boot."""
        name, now = self.context.settings.name, time.monotonic()
        lapses = {each.identity: now + (each.left or 0) for each in peers if name and each.entry.name == name}
        if self.namesakes is None:
            self.namesakes = lapses
        for each in peers:
            first_seen = self.namesakes.get(each.identity)
            if first_seen is not None and each.left and lapses[each.identity] > first_seen + each.entry.beat / 2:
                del self.namesakes[each.identity]

    def _known_gone(self, peer: PeerStatus) -> bool:
        entry = peer.entry
        if self.pid_space and entry.pid_space == self.pid_space and entry.started:
            started = system.start_time(entry.pid)
            if started is not None:
                return started != entry.started
        return peer.identity in (self.namesakes or {})

    @staticmethod
    def _time_to_verdict(peer: PeerStatus, known_gone: bool) -> float | None:
        """None for a master that looks well."""
        if known_gone:
            return (peer.left or 0) - peer.entry.left_after_missed_beat
        return peer.entry.grace - peer.missing_for if peer.left is None else None

    def _recover(self, connection: Connection, peer: PeerStatus, known_gone: bool) -> None:
        lists = registry.fence_dead_master(connection, peer, known_gone=known_gone)
        if lists is None:
            return
        requeued = 0
        for held in sorted(lists, key=newest_first):
            plan = MovePlan(held.place)
            for text in held.jobs:
                job = readable(text) if held.suspect else None
                seen = job is not None and job.jid == held.suspect
                plan.blame(text, _CAUSE, self.context.settings.max_crashes, seen=seen)
            requeued += plan.carry_out(connection, Guard(silent=peer.identity))
        self.context.shared.master_state.recovered_jobs += requeued
        if requeued:
            log.warning("Re-queued %d orphaned jobs from %s", requeued, peer.identity)
        if registry.unregister(connection, peer.identity, only_if_silent=True):
            log.info("Unregistered %s, which is dead.", peer.identity)
