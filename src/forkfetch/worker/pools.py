"""The standard library's process pools, found through their threads. It has no public way to ask."""

import sys
import threading
from typing import NamedTuple


class Pool(NamedTuple):
    pids: set[int]
    has_work: bool


def managed_by(thread: threading.Thread) -> Pool | None:
    """The ProcessPoolExecutor, multiprocessing Pool or ThreadPool that this thread keeps supplied, if any."""
    if hasattr(thread, "pending_work_items"):
        return Pool(set(getattr(thread, "processes", None) or ()), bool(thread.pending_work_items))
    if getattr(getattr(thread, "_target", None), "__qualname__", "") == "Pool._handle_workers":
        cache, *others = getattr(thread, "_args", ({},))
        workers = [worker for each in others if isinstance(each, list) for worker in each]
        return Pool({pid for worker in workers if (pid := getattr(worker, "pid", None))}, bool(cache))
    return None


def idle_processes() -> set[int]:
    pools = filter(None, map(managed_by, threading.enumerate()))
    return {pid for pool in pools if not pool.has_work for pid in pool.pids}


def shareable_processes() -> set[int]:
    """Those of every pool, except an executor that has been dropped and is only finishing its work."""
    kept = (thread for thread in threading.enumerate() if getattr(thread, "executor_reference", object)() is not None)
    return {pid for pool in filter(None, map(managed_by, kept)) for pid in pool.pids}


def helper_processes() -> set[int]:
    """multiprocessing's resource tracker and fork server, which do no job's work."""
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return {getattr(tracker, "_pid", None) or 0, getattr(server, "_forkserver_pid", None) or 0} - {0}
