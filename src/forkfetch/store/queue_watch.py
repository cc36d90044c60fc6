"""A wait for a queue to have a job, whose reply is read only once it has come."""

from forkfetch.store.connection import Connection
from forkfetch.store.connection._resp import pack
from forkfetch.store.connection.errors import SOCKET_ERRORS

_BLOCK_SECONDS = 4


class QueueWatch:
    def __init__(self, connection: Connection, queue: str) -> None:
        key = connection.keys.queue + queue
        self.connection = connection
        self.request = pack(("BLMOVE", key, key, "RIGHT", "RIGHT", _BLOCK_SECONDS))
        self.longest_wait = _BLOCK_SECONDS + connection.timeout

    def arm(self) -> int:
        """Returns the file descriptor to watch."""
        self.connection.check_for_failover()
        if self.connection.is_closed_by_peer():
            self.connection.close()
        sock = self.connection.connect().sock
        try:
            sock.sendall(self.request)
        except SOCKET_ERRORS as error:
            raise self.connection.failed(error) from None
        return sock.fileno()

    def hear(self) -> bool:
        """True if there is a job, and False if the wait ran out."""
        try:
            return self.connection.connect().reply() is not None
        except SOCKET_ERRORS as error:
            raise self.connection.failed(error) from None
