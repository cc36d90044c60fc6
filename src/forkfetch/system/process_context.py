"""What a master and its children have in common."""

from dataclasses import dataclass, field

from forkfetch.api.app import App
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.sessions import Session
from forkfetch.redis.address import Address
from forkfetch.system.settings import Queues, Settings
from forkfetch.system.shared_state import SharedState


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
    largest_stored: int  # The size of the largest entry that any of these processes reads.
    finish_hooks: dict[str, FinishHooks | None] = field(default_factory=dict)  # By the job's name.
    jobs: dict[str, str] = field(default_factory=dict)  # Each one's queue.
    crons: list[str] = field(default_factory=list)  # The ids of the schedules in the code.

    def session(self, serial: str) -> Session:
        return Session(self.address.keys, self.identity, serial, self.queues.names)
