"""Process trees, read from Linux's /proc."""

import os
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def read(path: str | Path) -> str:
    """A process may end at any moment, and then reads as empty."""
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def tree(leaders: Iterable[int]) -> set[int]:
    """These sessions and their descendants: a child may leave its session, or be orphaned in it."""
    sessions = set(leaders)
    children = defaultdict(list)
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := read(f"/proc/{pid}/stat").rpartition(")")[2].split():
            state, parent, _, session = fields[:4]
            if state != "Z":
                children[int(parent)].append(pid)
                if int(session) in sessions:
                    found.append(pid)
    for pid in found:
        found.extend(children.pop(pid, ()))
    return set(found)


def kill_tree(leaders: list[int]) -> None:
    # Frozen first, so that no supervisor forks a replacement or tidies up after a child.
    frozen: set[int] = set()
    while fresh := tree(leaders) - frozen:
        send_signal(fresh, signal.SIGSTOP)
        frozen |= fresh
    send_signal(frozen, signal.SIGKILL)


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def cpu_seconds(pids: Iterable[int]) -> float:
    # schedstat counts nanoseconds. The 10 ms ticks in stat are too coarse for an idle fleet.
    total = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                total += int(read(f"/proc/{pid}/task/{thread}/schedstat").partition(" ")[0] or 0)
    return total / 1e9


def memory_mib(pids: Iterable[int], file: str, field: str) -> float:
    lines = (line for pid in pids for line in read(f"/proc/{pid}/{file}").splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def pss_mib(pids: Iterable[int]) -> float:
    return memory_mib(pids, "smaps_rollup", "Pss")


def anonymous_mib(pids: Iterable[int]) -> float:
    """Leaves out mapped files, and so the benchmark's own stamps, which grow with the backlog."""
    return memory_mib(pids, "status", "RssAnon")
