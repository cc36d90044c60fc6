"""Names the keys that another program has taken for something else. Scripts only step round them."""

import time
from collections.abc import Sequence

from forkfetch.logs.logger import log
from forkfetch.protocol import problems
from forkfetch.redis import Connection

_INTERVAL = 60


class KeyTypes:
    def __init__(self, served: Sequence[str]) -> None:
        self.served = served
        self.due_at = 0.0  # Monotonic.
        self.known: list[str] = []

    def step(self, connection: Connection) -> None:
        wrong = problems.keys_of_wrong_type(connection, self.served)
        for sentence in wrong:
            if sentence not in self.known:
                log.error("%s", sentence)
        self.known, self.due_at = wrong, time.monotonic() + _INTERVAL
