"""Finding every process that a child has started, even one that has left its group or lost its parent.

Each child carries a lineage: a number that all its descendants inherit. The high bits are its master's. The low bits
are its branch, by which a worker with many runs at once tells their processes apart.
"""

import contextlib
import os
import signal
from collections.abc import Callable, Collection
from hashlib import blake2b

from forkfetch.system import portable

MOST_CHILDREN, MOST_BRANCHES = 1 << 14, 1 << 18
_OF_MASTER = MOST_CHILDREN * MOST_BRANCHES

own = 1 << 62  # Until it is set, one that no process has.


def take(lineage: int) -> None:
    global own
    own = lineage
    portable.set_lineage(lineage)


def of_child(identity: str, number: int) -> int:
    master = int.from_bytes(blake2b(identity.encode(), digest_size=4).digest(), "big") >> 1 | 1
    return master * _OF_MASTER + number * MOST_BRANCHES


def branch_of(pid: int) -> int | None:
    """None unless that process shows this one's lineage."""
    branch = portable.lineage_of(pid) - own
    return branch if 0 <= branch < MOST_BRANCHES else None


def _family(lineages: range, sessions: Collection[int]) -> set[int]:
    found = set()
    for pid in (pids := portable.all_pids()):
        with contextlib.suppress(OSError):
            if os.getsid(pid) in sessions or portable.lineage_of(pid) in lineages:
                found.add(pid)
    if found and not portable.LINUX:  # There a process loses its lineage with its environment.
        parents = {pid: portable.parent_of(pid) for pid in pids}
        while children := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= children
    return found - {os.getpid()}


def processes(lineage: int, child: int) -> set[int]:
    """All but the caller. `child` is the pid of the one that took this lineage, and so the id of its session."""
    return _family(range(lineage, lineage + MOST_BRANCHES), (child,))


def kill_all(find: Callable[[], set[int]]) -> set[int]:
    """Again and again, since they may be forking. Returns those that it killed."""
    killed: set[int] = set()
    while found := find() - killed:
        for pid in sorted(found):  # As a rule a shell comes before its command, and so starts no other.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
    return killed


def kill_group(child: int) -> None:
    """It needs no list of processes. A group's id is not reused while it has members."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)


def kill_all_of_master(identity: str, children: Collection[int] = ()) -> None:
    first = of_child(identity, 0)
    kill_all(lambda: _family(range(first, first + _OF_MASTER), children))
    for child in children:
        kill_group(child)


def still_running(pids: set[int]) -> set[int]:
    """A killed process runs no more code, but holds its files and locks for a moment."""
    return set(filter(portable.is_seen_running, pids))
