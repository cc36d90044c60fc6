"""Finding dead masters, and giving their jobs back."""

import time

from forkfetch.encoding.payloads import readable
from forkfetch.runtime import system
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import Crew
from forkfetch.runtime.session_cleanup import Plan, newest_first
from forkfetch.store import registry
from forkfetch.store.connection.connection import Link
from forkfetch.store.moves import Guard
from forkfetch.store.registry import Sighting

_LONGEST_PAUSE = 2.0
_CAUSE = "its master and workers all died"


class Recovery:
    def __init__(self, crew: Crew) -> None:
        self.crew = crew
        self.pid_space = system.pid_space()
        self.due_at = 0.0
        self.awaiting_verdict = True  # While it is, sweeps do not wait for the lease.
        self.namesakes: dict[str, float] | None = None  # Those found at boot, and when each one's key would lapse.

    def sweep(self, link: Link) -> None:
        pause, started = min(self.crew.settings.beat, _LONGEST_PAUSE), time.monotonic()
        sightings = registry.sweep(link, self.crew.identity, 0.9 * pause, insist=self.awaiting_verdict)
        self._follow_namesakes(sightings)
        waits = []
        for sighting in sightings:
            known_gone = self._known_gone(sighting)
            wait = self._time_to_verdict(sighting, known_gone)
            if wait is not None:
                waits.append(wait)
                if wait <= 0 and time.monotonic() - started < pause / 2:  # Our own heartbeat comes first.
                    self._recover(link, sighting, known_gone)
        self.awaiting_verdict = bool(waits)
        self.due_at = time.monotonic() + min([pause, *(max(wait, 0) + 0.01 for wait in waits)])

    def _follow_namesakes(self, sightings: list[Sighting]) -> None:
        """We succeed a master of our name only if it never beats after our boot."""
        name, now = self.crew.settings.name, time.monotonic()
        lapses = {each.identity: now + (each.left or 0) for each in sightings if name and each.entry.name == name}
        if self.namesakes is None:
            self.namesakes = lapses
        for each in sightings:
            first_seen = self.namesakes.get(each.identity)
            if first_seen is not None and each.left and lapses[each.identity] > first_seen + each.entry.beat / 2:
                del self.namesakes[each.identity]

    def _known_gone(self, sighting: Sighting) -> bool:
        entry = sighting.entry
        if self.pid_space and entry.pid_space == self.pid_space and entry.started:
            started = system.start_time(entry.pid)
            if started is not None:
                return started != entry.started
        return sighting.identity in (self.namesakes or {})

    @staticmethod
    def _time_to_verdict(sighting: Sighting, known_gone: bool) -> float | None:
        """None for a master that looks well."""
        if known_gone:
            return (sighting.left or 0) - sighting.entry.left_after_missed_beat
        return sighting.entry.grace - sighting.missing_for if sighting.left is None else None

    def _recover(self, link: Link, sighting: Sighting, known_gone: bool) -> None:
        lists = registry.condemn(link, sighting, known_gone=known_gone)
        if lists is None:
            return
        requeued = 0
        for held in sorted(lists, key=newest_first):
            plan = Plan(held.place)
            for text in held.jobs:
                job = readable(text) if held.suspect else None
                seen = job is not None and job.jid == held.suspect
                plan.blame(text, _CAUSE, self.crew.settings.max_crashes, seen=seen)
            requeued += plan.carry_out(link, Guard(silent=sighting.identity))
        self.crew.board.vitals.recovered_jobs += requeued
        if requeued:
            log.warning("Re-queued %d orphaned jobs from %s", requeued, sighting.identity)
        if registry.unregister(link, sighting.identity, only_if_silent=True):
            log.info("Unregistered %s, which is dead.", sighting.identity)
