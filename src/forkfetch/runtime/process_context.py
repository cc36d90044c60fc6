"""What a master and its children have in common."""

import sys
from dataclasses import dataclass

from setproctitle import setproctitle

from forkfetch.api.app import App
from forkfetch.runtime import loader, logs
from forkfetch.runtime.settings import Queues, Settings
from forkfetch.runtime.shared_state import SharedState
from forkfetch.store.connection.address import Address
from forkfetch.store.connection.pool import Pool
from forkfetch.store.sessions import Session


def show_state(state: str) -> None:
    setproctitle(f"forkfetch: {logs.role} [{logs.printable(state)}]")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue  # It is closed, or nobody reads it any more.


@dataclass(frozen=True)
class ProcessContext:
    """`target` is the App or, under --no-preload, where to import it from."""

    target: App | str
    settings: Settings
    queues: Queues
    address: Address
    identity: str
    master_pid: int
    shared: SharedState

    def load_app(self) -> App:
        """In a child: the app, enqueueing to the Redis that this master serves."""
        app = self.target
        if not isinstance(app, App):
            app = loader.load(app)
            logs.configure(self.settings.log_level, self.settings.log_format)
        app._client.connections = Pool(self.address)
        return app

    def session(self, serial: str) -> Session:
        return Session(self.identity, serial, self.queues.names)
