"""Answer each GET after a delay, and keep the connection: slow_http LISTENER SECONDS."""

import select
import socket
import sys
from collections import deque
from contextlib import suppress
from time import monotonic, sleep

RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nok"
TICK = 0.001  # Working in batches costs less than waking for every request.


def serve(listener: socket.socket, delay: float) -> None:
    poller = select.epoll()
    poller.register(listener, select.EPOLLIN)
    listener.setblocking(False)
    clients: dict[int, socket.socket] = {}
    unfinished: dict[socket.socket, bytes] = {}
    owed: deque[tuple[float, socket.socket]] = deque()  # One delay for all, so it is in order of time.

    def accept_all() -> None:
        with suppress(BlockingIOError):
            while True:
                client, _ = listener.accept()
                clients[client.fileno()] = client
                poller.register(client, select.EPOLLIN)

    def read(client: socket.socket) -> None:
        try:
            data = client.recv(4096)
        except OSError:
            data = b""
        request = unfinished.pop(client, b"") + data
        if not data:
            clients.pop(client.fileno()).close()
        elif request.endswith(b"\r\n\r\n"):
            owed.append((monotonic() + delay, client))
        else:
            unfinished[client] = request

    while True:
        for descriptor, _ in poller.poll(0):
            if client := clients.get(descriptor):
                read(client)
            else:
                accept_all()
        now = monotonic()
        while owed and owed[0][0] <= now:
            with suppress(OSError):  # The client has gone.
                owed.popleft()[1].send(RESPONSE)
        sleep(TICK)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2]))
