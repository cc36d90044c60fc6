"""Cancelling the queries of a run that is interrupted, from a thread, since each cancellation waits for the server."""

import contextlib
import threading
import time
from concurrent.futures import Future

from django.db.backends.base.base import BaseDatabaseWrapper

from forkfetch.django.connections import interrupt_query

_PAUSE = 0.05


class Interrupter:
    """For one run on one thread. `connections` are that thread's by alias, and more may come."""

    def __init__(self, connections: dict[str, BaseDatabaseWrapper]) -> None:
        self.connections = connections
        self.has_interrupted = self._has_stopped = False
        self._lock = threading.Lock()

    def start(self, *, after: float = _PAUSE, until: Future[None] | None = None) -> None:
        if until is not None:
            until.add_done_callback(self._wait_for_server)
        thread = threading.Thread(target=self._work, args=(after, until), name="forkfetch-django-cancel", daemon=True)
        with contextlib.suppress(RuntimeError):  # With no thread to be had, the run is stuck and its worker replaced.
            thread.start()

    def stop(self) -> None:
        """Call it before a connection goes back to a pool, or on to the next job."""
        with self._lock:
            self._has_stopped = True

    def _wait_for_server(self, _: object) -> None:
        """Before the thread's next call. PostgreSQL signals twice for one cancellation, and would hit that too."""
        with self._lock:
            pass

    def _work(self, after: float, until: Future[None] | None) -> None:
        time.sleep(after)
        while True:  # Again and again, as the run may be between two queries.
            with self._lock:
                if self._has_stopped or (until is not None and until.done()):
                    return
                self.has_interrupted = True
                for connection in list(self.connections.values()):
                    interrupt_query(connection)
            time.sleep(_PAUSE)
