"""Keeps a child serving --http, so that no client can hold up the master's loop."""

import socket

from forkfetch import logs
from forkfetch.crew import Crew
from forkfetch.errors import ConfigError
from forkfetch.master.children import Nursery
from forkfetch.master.post import Post


class Probes:
    def __init__(self, crew: Crew, nursery: Nursery) -> None:
        assert crew.settings.http is not None
        host, port = crew.settings.http
        try:
            self.listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            raise ConfigError(f"--http cannot listen on {host}:{port}: {error.strerror}. Choose another.") from None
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
