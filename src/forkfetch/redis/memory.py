"""What a process has learnt about one address. All its connections share this, and a fork inherits it."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class SentinelConnection(Protocol):
    """The part of a Connection that asking a Sentinel takes."""

    @property
    def address(self) -> object: ...
    def call(self, *command: object, timeout: float | None = None) -> Any: ...
    def is_closed_by_peer(self) -> bool: ...
    def close(self) -> None: ...


@dataclass
class Memory:
    """No lock, which a fork could copy while it is held. A race between threads costs one more question at most."""

    has_worked: bool = False

    # Under Sentinel. Times are monotonic.
    primary: Endpoint | None = None
    primary_failed: bool = False  # Since Sentinels were last asked.
    ask_at: float = 0.0
    asking_until: float = 0.0
    unanswered: int = 0  # Checks in a row.
    idle_sentinels: list[tuple[int, SentinelConnection]] = field(default_factory=list)  # With its owner's pid.

    # On a Cluster.
    is_cluster: bool | None = None  # Until a server has said.
    nodes: list[Endpoint] = field(default_factory=list)  # In the order to try them. It is replaced, never changed.
    nodes_hold_until: float = 0.0

    def close_sentinels(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self.idle_sentinels.pop()[1].close()
