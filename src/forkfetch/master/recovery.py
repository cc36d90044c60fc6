"""Finding dead masters, and giving their jobs back."""

import time
from functools import partial

from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.moving_child import MovingChild, Task
from forkfetch.protocol import cleanup, interruptions, places, registry
from forkfetch.protocol.cleanup import Source
from forkfetch.protocol.interruptions import Crash, Step
from forkfetch.protocol.moves import Guard
from forkfetch.protocol.payloads import Payload, readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.registry import Estate, PeerStatus
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused
from forkfetch.system import lineages, portable
from forkfetch.system.process_context import ProcessContext

_LONGEST_PAUSE = 2.0
_PAUSE_WHILE_RECOVERING = 0.05
_LONGEST_HEAD_START = 0.5
_CAUSE = "its master and workers all died"


def _enqueued_at(job: Payload | None) -> float:
    return (job.timestamp("enqueued_at") if job else None) or 0


def _sources(connection: Connection, estate: Estate, crash: Crash) -> list[Source]:
    """No table says when the jobs were fetched, so they go back in the order that they were enqueued."""

    def judge(place: Place, text: bytes) -> tuple[float, Step]:
        job = readable(text)
        seen = job is not None and job.jid == estate.suspect
        return _enqueued_at(job), interruptions.blame(place, text, crash, seen=seen)

    newest = places.ends(connection, [held.place.key.encode() for held in estate.lists], newest=True)
    times = [_enqueued_at(readable(end.text or b"")) for end in newest]
    return [Source(held.place, moment, judge) for held, moment in zip(estate.lists, times, strict=True)]


class Recovery:
    """The master decides who is dead. A child moves their jobs, of which there may be any amount."""

    def __init__(self, context: ProcessContext, forker: Forker) -> None:
        self.context = context
        self.child = MovingChild("recovery", context, forker)
        self.pid_space = portable.pid_space()
        self.due_at = self.first_checked_at = 0.0
        self.awaiting_verdict = True  # While it is, checks do not wait for the lease.
        self.namesakes: dict[str, float] | None = None  # Those found at boot, and when each one's key would lapse.

    @property
    def goes_first(self) -> bool:
        """What a predecessor held belongs at the front, so the first workers wait a moment for it."""
        return self.child.task is not None and time.monotonic() < self.first_checked_at + _LONGEST_HEAD_START

    def check_peers(self, connection: Connection) -> float | None:
        if self.child.task is not None:
            return None
        if time.monotonic() < self.due_at:
            return self.due_at
        pause = min(self.context.settings.beat, _LONGEST_PAUSE)
        peers = registry.check_peers(connection, self.context.identity, 0.9 * pause, ignore_lease=self.awaiting_verdict)
        self.first_checked_at = self.first_checked_at or time.monotonic()
        self._track_namesakes(peers)
        waits, dead = [], []
        for peer in peers:
            known_gone = self._known_gone(peer)
            wait = self._time_to_verdict(peer, known_gone)
            if wait is not None:
                waits.append(wait + 0.01 if wait > 0 else _PAUSE_WHILE_RECOVERING)
                if wait <= 0:
                    dead.append((peer, known_gone))
        if dead:
            self.child.carry_out(Task(partial(self._recover_all, dead), needs_child=True), connection)
        self.awaiting_verdict = bool(waits)
        self.due_at = time.monotonic() + min([pause, *waits])
        return self.due_at

    def fence_the_dead(self, connection: Connection) -> list[str]:
        """Their jobs stay where they are, for now. Returns the masters that are not known to be dead."""
        peers = registry.check_peers(connection, self.context.identity, _PAUSE_WHILE_RECOVERING, ignore_lease=True)
        self._track_namesakes(peers)
        return [
            peer.identity
            for peer in peers
            if registry.fence_dead_master(connection, peer, known_gone=self._known_gone(peer)) is None
        ]

    def _track_namesakes(self, peers: list[PeerStatus]) -> None:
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
            started = portable.start_time(entry.pid)
            if started is not None:
                return started != entry.started
        return peer.identity in (self.namesakes or {})

    @staticmethod
    def _time_to_verdict(peer: PeerStatus, known_gone: bool) -> float | None:
        """None for a master that looks well."""
        if known_gone:
            return (peer.left or 0) - peer.entry.left_after_missed_beat
        return peer.entry.grace - peer.missing_for if peer.left is None else None

    def _recover_all(self, dead: list[tuple[PeerStatus, bool]], connection: Connection, reader: ListReader) -> int:
        """In the child. A master whose jobs cannot be moved holds up no other's."""
        refusals = []
        for peer, known_gone in dead:
            try:
                self._recover(connection, reader, peer, known_gone)
            except Refused as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]
        return len(dead)

    def _recover(self, connection: Connection, reader: ListReader, peer: PeerStatus, known_gone: bool) -> None:
        estate = registry.fence_dead_master(connection, peer, known_gone=known_gone)
        if estate is None:
            return
        if known_gone:
            lineages.kill_all_of_master(peer.identity)  # Its keeper may have been killed with it.
        suspects = sum(held.length for held in estate.lists) if peer.entry.is_concurrent else 0
        crash, guard = Crash(_CAUSE, self.context.settings.max_crashes, suspects), Guard(silent=peer.identity)
        requeued = cleanup.empty_lists(connection, reader, _sources(connection, estate, crash), estate.holders, guard)
        self.context.shared.master_state.recovered_jobs += requeued
        crash.log_groups()
        if requeued:
            log.warning("Re-queued %d orphaned jobs from %s", requeued, peer.identity)
        if registry.unregister(connection, peer.identity, only_if_silent=True):
            log.info("Unregistered %s, which is dead.", peer.identity)
