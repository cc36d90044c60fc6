"""Keeps a housekeeper running: one that has died or hung is replaced."""

import time

from forkfetch.housekeeper.process import Housekeeper
from forkfetch.logs.logger import log
from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import HEALTHY_AFTER, SupervisedChild
from forkfetch.system.duties import DutyFailed
from forkfetch.system.process_context import ProcessContext

_IMPORT_ALLOWANCE = 120  # Under --no-preload it imports the app before its first pulse.


class Resurrector:
    def __init__(self, context: ProcessContext, forker: Forker) -> None:
        self.context = context
        self.supervised = SupervisedChild("housekeeper", forker)
        self.patience = max(context.settings.heartbeat_ttl / 2, 3 * context.settings.redis_patience)

    def tend(self) -> float:
        supervised, pulse = self.supervised, self.context.shared.master_state.housekeeper_pulse
        supervised.keep_running(lambda: Housekeeper(self.context).run())
        if pulse < supervised.started_at:
            pulse = supervised.started_at + (_IMPORT_ALLOWANCE if self.context.settings.no_preload else 0)
        if supervised.child is not None and time.monotonic() - pulse > self.patience:
            log.warning("The housekeeper has hung for %g s. Killing it.", self.patience)
            supervised.child.kill()
        return supervised.due_at

    def check(self) -> None:
        """A duty of its own, so that the pause after its failure holds up no restart."""
        supervised = self.supervised
        is_young = supervised.child is None or time.monotonic() - supervised.started_at < HEALTHY_AFTER
        if supervised.failures >= 3 and is_young:
            raise DutyFailed("its process keeps dying, so no delayed job or cron runs from here. See the log")
