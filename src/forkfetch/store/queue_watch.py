"""A wait for a queue to have a job, whose reply is read only once it has come."""

from typing import Any

import hiredis

from forkfetch.store import keys
from forkfetch.store.connection.connection import WIRE_ERRORS, Link

_BLOCK_SECONDS = 4


class Bell:
    def __init__(self, link: Link, queue: str) -> None:
        key = keys.QUEUE + queue
        self.link = link
        command: tuple[Any, ...] = ("BLMOVE", key, key, "RIGHT", "RIGHT", _BLOCK_SECONDS)
        self.request = hiredis.pack_command(command)
        self.longest_wait = _BLOCK_SECONDS + link.timeout

    def arm(self) -> int:
        """Returns the file descriptor to watch."""
        self.link.heed_sentinel()
        if self.link.is_closed_by_peer():
            self.link.close()
        sock = self.link.connect().sock
        try:
            sock.sendall(self.request)
        except WIRE_ERRORS as error:
            raise self.link.failed(error) from None
        return sock.fileno()

    def hear(self) -> bool:
        """True if there is a job, and False if the wait ran out."""
        try:
            return self.link.connect().reply() is not None
        except WIRE_ERRORS as error:
            raise self.link.failed(error) from None
