"""The child that outlives a master that is killed, just long enough to end what that has left running."""

import os
import select
from collections.abc import Callable

from forkfetch.logs import logger
from forkfetch.logs.output import show_state
from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import SupervisedChild

ROLE = "keeper"


class Keeper:
    def __init__(self, forker: Forker) -> None:
        self.supervised = SupervisedChild(ROLE, forker, outlives_master=True)
        self.after_death: list[Callable[[], object]] = [forker.kill_all]
        self._master = os.getpid()
        self._watched, self._lifeline = os.pipe()
        forker.close_in_child.append(self._close_in_child)

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self.supervised.stop()
        os.close(self._watched)
        os.close(self._lifeline)

    def tend(self) -> float:
        return self.supervised.keep_running(self._keep)

    def _close_in_child(self) -> None:
        os.close(self._lifeline)
        if logger.role != ROLE:
            os.close(self._watched)

    def _keep(self) -> None:
        show_state("waiting")
        watch = select.poll()
        watch.register(self._watched, select.POLLIN)
        # A fork that the embedding program made would keep the pipe open.
        while not watch.poll(1000) and os.getppid() == self._master:
            pass
        for action in self.after_death:
            action()
