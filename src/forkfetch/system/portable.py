"""The calls that differ between systems: Linux's way first, then a portable one."""

import contextlib
import ctypes
import fcntl
import math
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

LINUX, MACOS = sys.platform == "linux", sys.platform == "darwin"

if not MACOS:  # There it calls CoreFoundation, even at import, and that can kill a forked child.
    import setproctitle

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_PR_SET_PDEATHSIG = 1
_RLIMIT_LOCKS = 10  # Linux has not enforced it since 2.4.


def get_title() -> str:
    return "" if MACOS else setproctitle.getproctitle()


def set_title(title: str) -> None:
    if not MACOS:
        setproctitle.setproctitle(title)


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


def set_lineage(lineage: int) -> None:
    """A resource limit passes through fork, exec, setsid and a new environment, and can be read from outside."""
    if LINUX:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(_RLIMIT_LOCKS, (lineage, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def lineages_of_processes() -> Iterator[tuple[int, int]]:
    """The pid and lineage of each process that we may signal. None are found outside Linux."""
    for name in os.listdir("/proc") if LINUX and os.path.isdir("/proc") else ():
        if name.isdigit():
            try:
                yield int(name), resource.prlimit(int(name), _RLIMIT_LOCKS)[0]
            except OSError:
                continue


def _status(pid: int) -> list[str]:
    """The fields of a process or a thread, from its state on."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split() if LINUX else []


def parent_of(pid: int) -> int:
    return int(fields[1]) if (fields := _status(pid)) else 0


def age_of_thread(native_id: int) -> float | None:
    """In seconds, to a hundredth. None if we cannot see."""
    fields = _status(native_id)
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else None


def reopen_without_blocking(descriptor: int) -> int:
    """A descriptor of our own for a pipe or a terminal, since the flag on the shared one would affect everyone."""
    with contextlib.suppress(OSError):
        if LINUX:
            return os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    return os.dup(descriptor)


def lock_output(descriptor: int, byte: int, operation: int) -> bool:
    """Lock or unlock one of a pipe's or a socket's imaginary bytes. False if it is held; only Linux has such locks."""
    try:
        fcntl.lockf(descriptor, operation, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass
    return True


def rss_bytes() -> int:
    """This process's resident memory or, outside Linux, its peak."""
    if LINUX:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if MACOS else 1024)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _of_cgroups(file: str, root: Path, membership: Path) -> list[str]:
    """That file of this process's cgroup, and of its ancestors."""
    group = next((Path(line[4:]) for line in _read(membership).splitlines() if line.startswith("0::/")), Path())
    return [_read(root / folder / file) for folder in (group, *group.parents)]


def task_limit(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """How many threads and processes this process's cgroup may have."""
    limits = [_read(root / "pids/pids.max"), *_of_cgroups("pids.max", root, membership)]
    return min((int(limit) for limit in limits if limit.isdigit()), default=resource.RLIM_INFINITY)


def cpu_quota(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    """The tightest CPU limit of this process's cgroup and its ancestors, in cores."""
    limits = [f"{_read(root / 'cpu/cpu.cfs_quota_us')} {_read(root / 'cpu/cpu.cfs_period_us')}"]
    limits += _of_cgroups("cpu.max", root, membership)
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
    if not (fields := _status(pid)):
        return None
    return "" if fields[0] == "Z" else fields[19]
