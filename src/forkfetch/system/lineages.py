"""Finding every process that a child has started, even one that has left its group or lost its parent.

Each child carries a lineage: a number that all its descendants inherit. The high bits are its master's.
"""

import contextlib
import os
import signal
from collections.abc import Callable
from hashlib import blake2b

from forkfetch.system import portable

_CHILD_BITS = 22

own = 1 << 62  # Until it is set, one that no process has.


def take(lineage: int) -> None:
    global own
    own = lineage
    portable.set_lineage(lineage)


def of_child(identity: str, serial: int) -> int:
    master = int.from_bytes(blake2b(identity.encode(), digest_size=5).digest(), "big") | 1
    return master << _CHILD_BITS | serial % (1 << _CHILD_BITS)


def processes(lineage: int) -> set[int]:
    return {pid for pid, found in portable.lineages_of_processes() if found == lineage}


def kill_all(find: Callable[[], set[int]]) -> set[int]:
    """Again and again, since they may be forking. Returns those that it killed."""
    killed: set[int] = set()
    while found := find() - killed:
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
    return killed


def kill_all_of_master(identity: str) -> None:
    master, own_pid = of_child(identity, 0) >> _CHILD_BITS, os.getpid()

    def find() -> set[int]:
        return {pid for pid, lineage in portable.lineages_of_processes() if lineage >> _CHILD_BITS == master}

    kill_all(lambda: find() - {own_pid})


def still_running(pids: set[int]) -> set[int]:
    """A killed process runs no more code, but holds its files and locks for a moment."""
    return {pid for pid in pids if portable.start_time(pid)}
