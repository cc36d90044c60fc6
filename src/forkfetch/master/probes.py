"""Keeps a child serving --http, so that no client can hold up the master's loop."""

from forkfetch.logs import logger
from forkfetch.master.children import Forker
from forkfetch.master.supervised_child import SupervisedChild
from forkfetch.system.listening import listen
from forkfetch.system.process_context import ProcessContext


class Probes:
    def __init__(self, context: ProcessContext, forker: Forker) -> None:
        assert context.settings.http is not None
        self.listener = listen("--http", *context.settings.http)
        self.context = context
        self.supervised = SupervisedChild("http", forker)
        forker.close_in_child.append(self._close_elsewhere)

    def __enter__(self) -> "Probes":
        return self

    def __exit__(self, *_: object) -> None:
        self.supervised.stop()
        self.listener.close()

    def tend(self) -> float:
        return self.supervised.keep_running(self._serve)

    def _close_elsewhere(self) -> None:
        if logger.role != self.supervised.role:
            self.listener.close()

    def _serve(self) -> None:
        from forkfetch.monitor import server  # Here, so that workers never carry it.

        server.serve(self.context, self.listener)
