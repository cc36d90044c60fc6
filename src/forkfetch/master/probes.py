"""Keeps a child serving --http, so that no client can hold up the master's loop."""

from forkfetch.master.children import Nursery
from forkfetch.master.supervised_child import Post
from forkfetch.runtime import logs
from forkfetch.runtime.listening import listen
from forkfetch.runtime.process_context import Crew


class Probes:
    def __init__(self, crew: Crew, nursery: Nursery) -> None:
        assert crew.settings.http is not None
        self.listener = listen("--http", *crew.settings.http)
        self.crew = crew
        self.post = Post("http", nursery)
        nursery.close_in_child.append(self._close_elsewhere)

    def __enter__(self) -> "Probes":
        return self

    def __exit__(self, *_: object) -> None:
        self.post.stop()
        self.listener.close()

    def tend(self) -> None:
        self.post.keep_filled(self._serve)

    def _close_elsewhere(self) -> None:
        if logs.role != self.post.role:
            self.listener.close()

    def _serve(self) -> None:
        from forkfetch.monitor import server  # Here, so that workers never carry it.

        server.serve(self.crew, self.listener)
