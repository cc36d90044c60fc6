"""Asking whether queues have a job, with a reply that is read only once it has come."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from forkfetch.protocol.keys import Keys
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis._resp import pack
from forkfetch.redis.errors import SOCKET_ERRORS, StoreError

_ANY_JOB = Script("inspect/state", "any_job")

WaitForInput = Callable[[int, float], bool]  # Whether that descriptor has some within those seconds.

BLOCK_SECONDS = 4
_LARGEST_READ = 256 * 1024
_BULK = re.compile(rb"\$(\d+)")


def wait_for_job(keys: Keys, queue: str) -> bytes:
    """A BLMOVE of a queue onto itself changes nothing, and returns as soon as it has a job."""
    return pack(("BLMOVE", keys.queue + queue, keys.queue + queue, "RIGHT", "RIGHT", BLOCK_SECONDS))


def wait_for_lanes(keys: Keys, queues: Sequence[str], only_new_for: float = 0) -> bytes:
    """A queue has a stream while it has lanes, and one XREAD waits on them all without changing any.

    With `only_new_for`, it waits that many seconds, and passes over the queues that have lanes already.
    """
    milliseconds, after = math.ceil(1000 * (only_new_for or BLOCK_SECONDS)), "$" if only_new_for else "0"
    streams = [keys.has_lanes + queue for queue in queues]
    return pack(("XREAD", "BLOCK", milliseconds, "STREAMS", *streams, *[after] * len(streams)))


def look_for_job(keys: Keys, queues: Sequence[str]) -> bytes:
    """For any number of queues, and answered at once."""
    return pack((*_ANY_JOB.rendered_for(keys).by_source, "{}", *queues))


class QueueWatch:
    def __init__(self, connection: Connection, request: bytes) -> None:
        self.connection = connection
        self.request = request
        self.longest_wait = BLOCK_SECONDS + connection.timeout

    def arm(self, behind: bytes = b"") -> int:
        """Returns the file descriptor to watch."""
        self.connection.check_before_sending()
        self.connection.drop_if_closed_by_peer()
        sock = self.connection.connect().sock
        try:
            sock.sendall(self.request + behind)
        except SOCKET_ERRORS as error:
            raise self.connection.failed(error) from None
        return sock.fileno()

    def hear(self) -> bool:
        """True if there is a job. BLMOVE sends the job itself, so rather than read a large one this hangs up."""
        resp = self.connection.connect()
        try:
            start = resp.sock.recv(65536)
            if (size := _BULK.match(start)) and int(size[1]) > _LARGEST_READ:
                self.connection.close()
                return True
            resp.reader.feed(start)
            return resp.reply() is not None
        except SOCKET_ERRORS as error:
            raise self.connection.failed(error) from None

    def reply_to(self, command: bytes, wait: WaitForInput) -> Any:
        """Redis holds a command that is sent behind the watch until that returns. None if it may not have run.

        If `wait` gives up, closing the connection calls the command off.
        """
        reply = None
        try:
            if wait(self.arm(command), self.longest_wait):
                self.hear()
                [answer] = self.connection.further_replies(1) if self.connection.resp else [None]
                reply = None if isinstance(answer, StoreError) else answer
        except (StoreError, *SOCKET_ERRORS):
            pass  # Sending the command again meets the same error, if that lasts.
        finally:
            if reply is None:
                self.connection.close()
        return reply
