"""A TCP proxy in front of a local server, which cuts, silences, drops and delays on request."""

import contextlib
import math
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

Mishap = Literal["lost reply", "late reply", "late request"]


@dataclass
class Trap:
    """Springs on the first request that holds every marker. What is late stays held until `release`."""

    mishap: Mishap
    markers: tuple[bytes, ...]
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    answered: threading.Event = field(default_factory=threading.Event)

    def release(self) -> None:
        self.released.set()


class _Connection:
    def __init__(self, proxy: "Proxy", client: socket.socket, server: socket.socket) -> None:
        self.proxy = proxy
        self.client = client
        self.server = server
        self.trap: Trap | None = None
        self.was_answered = True
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def carry(self) -> None:
        replies = threading.Thread(target=self._carry_replies, daemon=True)
        replies.start()
        with contextlib.suppress(OSError):
            while data := self._receive(self.client):
                self._delay_request()
                if trap := self.proxy.trap_for(data):
                    self.trap = trap
                    if trap.mishap == "late request":
                        trap.released.wait()
                if self.proxy.bytes_a_second < math.inf:
                    time.sleep(len(data) / self.proxy.bytes_a_second)
                self.server.sendall(data)
        if self.trap is not None:  # A server may drop the request of a client that has hung up.
            self.trap.answered.wait(1)
        self.cut()
        replies.join()

    def _delay_request(self) -> None:
        """Once for each round trip, however many pieces the request comes in."""
        if self.proxy.latency and self.was_answered:
            self.was_answered = False
            time.sleep(self.proxy.latency)

    def _carry_replies(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._receive(self.server):
                self.was_answered = True
                if (trap := self.trap) and not trap.answered.is_set():
                    trap.answered.set()
                    if trap.mishap == "lost reply":
                        break
                    trap.released.wait()
                self.client.sendall(data)
        self.cut()

    def _receive(self, end: socket.socket) -> bytes:
        try:
            return end.recv(1 << 18)
        finally:
            self.proxy.flowing.wait()

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.bytes_a_second = math.inf  # Of requests.
        self.latency = 0.0  # Seconds added to each round trip.
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._lock = threading.Lock()
        self._connections: set[_Connection] = set()
        self._traps: list[Trap] = []

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.restore()

    def cut(self) -> None:
        """Close every connection. New ones are still accepted."""
        with self._lock:
            for connection in self._connections:
                connection.cut()

    def silence(self) -> None:
        """Pass nothing on, not even a hang-up, as in a partition."""
        self.flowing.clear()

    def restore(self) -> None:
        """Deliver, late, all that was held."""
        self.flowing.set()
        with self._lock:
            traps, self._traps = self._traps, []
        for trap in traps:
            trap.release()

    def set_trap(self, mishap: Mishap, *markers: bytes) -> Trap:
        trap = Trap(mishap, markers)
        with self._lock:
            self._traps.append(trap)
        return trap

    def trap_for(self, request: bytes) -> Trap | None:
        with self._lock:
            self._traps = [trap for trap in self._traps if not trap.released.is_set()]
            for trap in self._traps:
                if not trap.sprung.is_set() and all(marker in request for marker in trap.markers):
                    trap.sprung.set()
                    return trap
        return None

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self.server_port)) as server:
            connection = _Connection(self, client, server)
            with self._lock:
                self._connections.add(connection)
            try:
                connection.carry()
            finally:
                with self._lock:
                    self._connections.remove(connection)
