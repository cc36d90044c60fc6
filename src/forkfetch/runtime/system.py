"""The calls that differ between systems: Linux's way first, then a portable one."""

import contextlib
import ctypes
import math
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

LINUX = sys.platform == "linux"

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """Be killed when `parent` dies. Call it again after anything that may have changed the user id."""
    if LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    elif not any(thread.name == "forkfetch-parent" for thread in threading.enumerate()):
        # A new thread inherits this mask. A signal that went to it would not interrupt a job's sleep.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=_watch, args=(parent,), name="forkfetch-parent", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if os.getppid() != parent:
        os._exit(1)


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os.killpg(0, signal.SIGKILL)


def rss_bytes() -> int:
    """This process's resident memory or, outside Linux, its peak."""
    if LINUX:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU limit of this process's cgroup and its ancestors, in cores."""
    limits = [f"{_read(root / 'cpu/cpu.cfs_quota_us')} {_read(root / 'cpu/cpu.cfs_period_us')}"]
    group = next((Path(line[4:]) for line in _read(membership).splitlines() if line.startswith("0::/")), Path())
    limits += [_read(root / folder / "cpu.max") for folder in (group, *group.parents)]
    pairs = (limit.partition(" ") for limit in limits)
    return min((int(quota) / int(period) for quota, _, period in pairs if quota.isdigit()), default=math.inf)


def usable_cpus() -> int:
    if LINUX:
        return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota()))
    return os.cpu_count() or 1


def pid_space() -> str | None:
    """Names this boot and pid namespace, within which a pid means the same to everyone. None if unknown."""
    with contextlib.suppress(OSError):
        boot = _read("/proc/sys/kernel/random/boot_id")
        if LINUX and boot and os.readlink("/proc/self") == str(os.getpid()):
            return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    return None


def start_time(pid: int) -> str | None:
    """What tells this process from a later one with its pid; "" if it has ended, None if we cannot see."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return ""
    except PermissionError:
        pass
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split() if LINUX else []
    if not fields:
        return None
    return "" if fields[0] == "Z" else fields[19]
