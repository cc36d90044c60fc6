"""The calls that differ between systems: Linux's way first, then a portable one."""

import contextlib
import ctypes
import fcntl
import functools
import importlib
import marshal
import math
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

LINUX, MACOS = sys.platform == "linux", sys.platform == "darwin"

if not MACOS:  # There it calls CoreFoundation, even at import, and that can kill a forked child.
    import setproctitle
if not LINUX:
    import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_PR_SET_PDEATHSIG = 1
_RLIMIT_LOCKS = 10
_LINEAGE = "_FORKFETCH_LINEAGE"


def get_title() -> str:
    return "" if MACOS else setproctitle.getproctitle()


def set_title(title: str) -> None:
    if not MACOS:
        setproctitle.setproctitle(title)


def make_forking_safe() -> None:
    """On macOS, urllib asks a framework for the system's proxies, for most HTTP clients. That can kill a forked child.

    So a new process asks, once, and its answers stand in for those two functions.
    """
    if MACOS:
        answers = "marshal.dumps((_scproxy._get_proxies(), _scproxy._get_proxy_settings()))"
        code = f"import _scproxy, marshal, sys; sys.stdout.buffer.write({answers})"
        proxies, settings = marshal.loads(subprocess.check_output([sys.executable, "-S", "-c", code]))
        for module in filter(None, (importlib.import_module("_scproxy"), sys.modules.get("urllib.request"))):
            vars(module).update(_get_proxies=proxies.copy, _get_proxy_settings=settings.copy)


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
    for descendant in psutil.Process().children(recursive=True):  # Once this process is dead, some cannot be found.
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    os.killpg(0, signal.SIGKILL)


@functools.cache
def _unused_limit() -> int:
    """Linux has enforced neither since 2.4. Programs touch the first less often, but gVisor refuses to set it."""
    try:
        resource.setrlimit(_RLIMIT_LOCKS, resource.getrlimit(_RLIMIT_LOCKS))
    except (OSError, ValueError):
        return resource.RLIMIT_RSS
    return _RLIMIT_LOCKS


def set_lineage(lineage: int) -> None:
    """A resource limit passes through fork, exec, setsid and a new environment, and Linux shows it to others."""
    if LINUX:
        change_lineage(0, lineage)
    else:
        os.environ[_LINEAGE] = str(lineage)


def change_lineage(pid: int, lineage: int) -> None:
    """Of that process, or for 0 of this one. Only Linux can."""
    if LINUX:
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _unused_limit(), (lineage, resource.prlimit(pid, _unused_limit())[1]))


def lineage_of(pid: int) -> int:
    """0 if that process is gone, or is another user's."""
    if LINUX:
        with contextlib.suppress(OSError):
            return resource.prlimit(pid, _unused_limit())[0]
    else:
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            return int(psutil.Process(pid).environ().get(_LINEAGE, 0))
    return 0


def _has_proc() -> bool:
    """One that was mounted for another pid namespace is of no use."""
    with contextlib.suppress(OSError):
        return LINUX and os.readlink("/proc/self") == str(os.getpid())
    return False


def can_list_processes() -> bool:
    return _has_proc() or not LINUX


def all_pids() -> list[int]:
    if LINUX:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()] if _has_proc() else []
    return [pid for pid in psutil.pids() if pid]  # To other calls, the kernel's 0 means the caller.


def may_have_unlisted_descendants() -> bool:
    """Whether processes cannot be listed, and this one has a child or has ever had one."""
    if can_list_processes():
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
    return True


def _status(pid: int) -> list[str]:
    """The fields of a process or a thread, from its state on."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split() if _has_proc() else []


def parent_of(pid: int) -> int:
    if LINUX:
        return int(fields[1]) if (fields := _status(pid)) else 0
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).ppid()
    return 0


def is_seen_running(pid: int) -> bool:
    if LINUX:
        return bool(start_time(pid))
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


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
    """This process's resident memory or, with no /proc, its peak."""
    if not LINUX:
        return psutil.Process().memory_info().rss
    if not _has_proc():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        return int(statm.read().split()[1]) * resource.getpagesize()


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
        if _has_proc() and (boot := _read("/proc/sys/kernel/random/boot_id")):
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
