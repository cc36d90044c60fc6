"""Keeps a housekeeper running: one that has died or hung is replaced."""

import time

from forkfetch.housekeeper.process import Housekeeper
from forkfetch.master.children import Nursery
from forkfetch.master.supervised_child import Post
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import Crew

_IMPORT_ALLOWANCE = 120  # Under --no-preload it imports the app before its first pulse.


class Resurrector:
    def __init__(self, crew: Crew, nursery: Nursery) -> None:
        self.crew = crew
        self.post = Post("housekeeper", nursery)
        self.patience = max(crew.settings.heartbeat_ttl / 2, 3 * crew.settings.redis_patience)

    def tend(self) -> None:
        post, pulse = self.post, self.crew.board.vitals.housekeeper_pulse
        post.keep_filled(lambda: Housekeeper(self.crew).live())
        if pulse < post.started_at:
            pulse = post.started_at + (_IMPORT_ALLOWANCE if self.crew.settings.no_preload else 0)
        if post.child is not None and time.monotonic() - pulse > self.patience:
            log.warning("The housekeeper has hung for %g s. Killing it.", self.patience)
            post.child.kill()
