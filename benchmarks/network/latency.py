"""A proxy that holds every request for a while: latency LISTENER PORT SECONDS.

Requests overlap, as on a wire. The tests' proxy does not allow that, and spends two threads on a connection.
"""

import select
import socket
import sys
from collections import deque
from contextlib import suppress
from time import monotonic

RETRY = 0.0005  # Seconds between tries to write to a full socket.


class Proxy:
    def __init__(self, listener: socket.socket, port: int, delay: float) -> None:
        self.listener = listener
        self.port = port
        self.delay = delay
        self.poller = select.epoll()
        self.routes: dict[int, tuple[socket.socket, socket.socket, bool]] = {}  # From, to, and whether it is held.
        self.held: deque[tuple[float, socket.socket, bytes]] = deque()  # One delay for all, so it is in order of time.
        self.unsent: dict[socket.socket, bytes] = {}

    def serve(self) -> None:
        self.listener.setblocking(False)
        self.poller.register(self.listener, select.EPOLLIN)
        listening = self.listener.fileno()
        while True:
            # Through select, because epoll would round the timeout up to a whole millisecond.
            if select.select([self.poller], [], [], self.timeout())[0]:
                ready = dict(self.poller.poll(0))
                for descriptor in ready:
                    if route := self.routes.get(descriptor):
                        self.carry(*route)
                if listening in ready:  # Last, since it may reuse a descriptor that has just been closed.
                    self.accept_all()
            for target in list(self.unsent):
                self.send(target, self.unsent.pop(target))
            now = monotonic()
            while self.held and self.held[0][0] <= now:
                _, target, data = self.held.popleft()
                self.send(target, data)

    def timeout(self) -> float | None:
        if self.held:
            return max(0, self.held[0][0] - monotonic())
        return RETRY if self.unsent else None

    def accept_all(self) -> None:
        with suppress(BlockingIOError):
            while True:
                client, _ = self.listener.accept()
                server = socket.socket()
                server.connect(("127.0.0.1", self.port))
                for source, target in ((client, server), (server, client)):
                    source.setblocking(False)
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.routes[source.fileno()] = (source, target, source is client)
                    self.poller.register(source, select.EPOLLIN)

    def carry(self, source: socket.socket, target: socket.socket, is_held: bool) -> None:
        try:
            data = source.recv(65_536)
        except OSError:
            data = b""
        if not data:
            for end in (source, target):
                del self.routes[end.fileno()]
                end.close()
        elif is_held:
            self.held.append((monotonic() + self.delay, target, data))
        else:
            self.send(target, data)

    def send(self, target: socket.socket, data: bytes) -> None:
        if target in self.unsent:
            self.unsent[target] += data
            return
        try:
            sent = target.send(data)
        except BlockingIOError:
            sent = 0
        except OSError:  # That end has gone.
            return
        if sent < len(data):
            self.unsent[target] = data[sent:]


if __name__ == "__main__":
    Proxy(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), float(sys.argv[3])).serve()
