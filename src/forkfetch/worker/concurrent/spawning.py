"""Which run started each process. The calls that start one are wrapped, so that it is noted and gets a branch."""

import _posixsubprocess
import asyncio
import functools
import itertools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import Any

from forkfetch.system import lineages, portable
from forkfetch.worker import pools, shell
from forkfetch.worker.concurrent.ownership import calling_run, runner_of
from forkfetch.worker.concurrent.runners import Runner, Spawned

# While it is held, no process starts. A new one inherits this process's lineage, which is the holder's for that long.
lock = threading.RLock()

_worker = 0  # A process that a job forks has the wrappers too, and must leave its branch alone.
_branches = itertools.count()
# The only run that has made or used each pool of processes, or None.
_pools: "weakref.WeakKeyDictionary[Any, Spawned | None]" = weakref.WeakKeyDictionary()


def _callers() -> Spawned | None:
    with lock:
        if (run := calling_run()) is None or (runner := runner_of(run)) is None:
            return None
        if runner.spawned is None:
            runner.spawned = Spawned(1 + next(_branches) % (lineages.MOST_BRANCHES - 1))
        return runner.spawned


def _starting(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Round a call that returns a pid, or a pid and a descriptor."""

    @functools.wraps(plain)
    def start(*args: Any, **kwargs: Any) -> Any:
        if os.getpid() != _worker:
            return plain(*args, **kwargs)
        with lock:
            if (spawned := _callers()) is None:
                return plain(*args, **kwargs)
            try:
                portable.change_lineage(0, lineages.own + spawned.branch)
                result = plain(*args, **kwargs)
            finally:
                if os.getpid() == _worker:
                    portable.change_lineage(0, lineages.own)
            spawned.pids.add(result if isinstance(result, int) else result[0])
            return result

    return start


def _raise_if_killed(pid: int, *, on_any_thread: bool) -> None:
    """After a wait. Code that ignores the status would go on with half of that process's work."""
    if (run := calling_run()) and (runner := runner_of(run)) and runner.spawned and pid in runner.spawned.killed:
        if is_jobs_thread := runner.thread is threading.current_thread():
            run.is_unaware_of_kill = False
        if is_jobs_thread or (on_any_thread and not threading.current_thread().daemon):  # A daemon may watch a helper.
            runner.spawned.awaited.add(pid)
        if is_jobs_thread or on_any_thread:
            runner.spawned.killed.discard(pid)
            raise run.interruption()


def _awaiting(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    async def wait(process: asyncio.subprocess.Process, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await plain(process, *args, **kwargs)
        finally:
            if (runner := runner_of(calling_run())) and runner.spawned and runner.row.interrupted:
                runner.spawned.awaited.add(process.pid)

    return wait


def _replace_everywhere(replacements: dict[str, tuple[object, object]]) -> None:
    """Also where the app, which is loaded by now, has said `from os import system`."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            for name, (plain, wrapper) in replacements.items():
                if names.get(name) is plain:
                    names[name] = wrapper


def _track_calls() -> None:
    calls = {name: getattr(os, name) for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp")}
    calls["fork_exec"] = calls["_fork_exec"] = _posixsubprocess.fork_exec
    wrapped = {name: (plain, _starting(plain)) for name, plain in calls.items()}
    _replace_everywhere({**wrapped, "system": (os.system, shell.system)})
    plain_wait = subprocess.Popen.wait

    @functools.wraps(plain_wait)
    def wait(process: "subprocess.Popen[Any]", timeout: float | None = None) -> Any:
        code = plain_wait(process, timeout)
        _raise_if_killed(process.pid, on_any_thread=True)
        return code

    subprocess.Popen.wait = wait  # type: ignore[method-assign, assignment]
    for name in ("wait", "communicate"):
        setattr(asyncio.subprocess.Process, name, _awaiting(getattr(asyncio.subprocess.Process, name)))


def _using_pool(plain: Callable[..., Any], *, makes_it: bool) -> Callable[..., Any]:
    @functools.wraps(plain)
    def use(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == _worker:
            with lock:
                user = _callers()
                _pools[pool] = user if makes_it or _pools.get(pool) is user else None
        return plain(pool, *args, **kwargs)

    return use


def _track_multiprocessing() -> None:
    from concurrent.futures import ProcessPoolExecutor  # Here, so that no other kind of worker loads them.
    from multiprocessing.pool import Pool
    from multiprocessing.process import BaseProcess

    plain_start, plain_join = BaseProcess.start, BaseProcess.join

    @functools.wraps(plain_start)
    def start(process: BaseProcess) -> None:
        """A fork server's child has the branch of whichever run started that server."""
        plain_start(process)
        if os.getpid() == _worker and process.pid:
            with lock:
                if spawned := _callers():
                    spawned.pids.add(process.pid)
                portable.change_lineage(process.pid, lineages.own + (spawned.branch if spawned else 0))

    @functools.wraps(plain_join)
    def join(process: BaseProcess, timeout: float | None = None) -> None:
        plain_join(process, timeout)
        _raise_if_killed(process.pid or 0, on_any_thread=False)  # A pool's own threads join its processes.

    BaseProcess.start, BaseProcess.join = start, join  # type: ignore[method-assign, assignment]
    for kind, given_work in ((ProcessPoolExecutor, "submit"), (Pool, "_check_running")):
        for name in ("__init__", given_work):
            setattr(kind, name, _using_pool(getattr(kind, name), makes_it=name == "__init__"))


class _UnderLock:
    """Awaits a coroutine, and holds the lock only while that runs."""

    def __init__(self, coroutine: Any) -> None:
        self._coroutine, self.throw, self.close = coroutine, coroutine.throw, coroutine.close

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        with lock:
            return self._coroutine.send(None)


def _track_loop(loop: asyncio.AbstractEventLoop) -> None:
    """uvloop forks in C. A process that started meanwhile would inherit its pipes, and it blocks until one closes."""

    async def spawn(plain: Callable[..., Any], /, *args: Any, preexec_fn: Any = None, **kwargs: Any) -> Any:
        spawned = _callers()

        def prepare() -> None:
            portable.change_lineage(0, lineages.own + (spawned.branch if spawned else 0))
            if preexec_fn is not None:
                preexec_fn()

        transport, protocol = await _UnderLock(plain(*args, preexec_fn=prepare, **kwargs))
        if spawned:
            spawned.pids.add(transport.get_pid())
        return transport, protocol

    for name in () if isinstance(loop, asyncio.BaseEventLoop) else ("subprocess_exec", "subprocess_shell"):
        setattr(loop, name, functools.partial(spawn, getattr(loop, name)))


def install(loop: asyncio.AbstractEventLoop) -> None:
    global _worker
    _worker = os.getpid()
    _track_calls()
    _track_multiprocessing()
    _track_loop(loop)


def _pids_of_pool(pool: Any) -> list[int]:
    processes = [*(getattr(pool, "_processes", None) or {})] if hasattr(pool, "submit") else []
    return processes + [each.pid for each in list(getattr(pool, "_pool", ())) if getattr(each, "pid", None)]


def stop_refilling_pools(owners: Collection[Spawned]) -> None:
    """A multiprocessing Pool would replace the processes that are killed, and go on with its work."""
    with lock:
        for pool, owner in list(_pools.items()):
            if owner in owners and hasattr(pool, "_worker_handler"):
                pool._worker_handler._state = "TERMINATE"


def by_owner(pids: set[int], runners: Iterable[Runner], starters: set[int]) -> dict[Spawned | None, set[int]]:
    """Those under None may be any run's. Those of runs that have ended are left out.

    `starters` are this process and its fork server. A branch counts only for an orphan, since a process that C code
    starts is not noted, and gets the branch of any run that holds the lock just then.
    """
    with lock:
        running = {spawned.branch: spawned for runner in list(runners) if (spawned := runner.spawned)}
        noted: dict[int, Spawned | None] = {}
        for spawned in running.values():
            # An ended process's pid may have gone to another run's.
            noted.update((pid, spawned) for pid in spawned.pids & pids if _may_be_of(pid, spawned))
        noted.update(dict.fromkeys(pools.shareable_processes()))  # Such as joblib's, whose users we do not see.
        for pool, owner in list(_pools.items()):
            noted.update(dict.fromkeys(_pids_of_pool(pool), owner))
    found: dict[Spawned | None, set[int]] = {}
    for pid in pids:
        eldest = pid
        while eldest not in noted and (parent := portable.parent_of(eldest)) in pids:
            eldest = parent
        if eldest in noted:
            found.setdefault(noted[eldest], set()).add(pid)
        elif not (branch := lineages.branch_of(eldest)):
            found.setdefault(None, set()).add(pid)
        elif branch in running:
            found.setdefault(None if parent in starters else running[branch], set()).add(pid)
    return found


def _may_be_of(pid: int, spawned: Spawned) -> bool:
    return lineages.branch_of(pid) in (None, 0, spawned.branch)
