"""Which run started each task and thread. With many runs at once, their ages cannot tell."""

import asyncio
import concurrent.futures.thread
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from forkfetch._fast import Run
from forkfetch.api import running
from forkfetch.worker.concurrent import _steps
from forkfetch.worker.concurrent.runners import Runner

_OWNER = "_forkfetch_run"


def owner_of(thread: threading.Thread) -> Run | None:
    """That run may have ended."""
    return getattr(thread, _OWNER, None)


def runner_of(run: Run | None) -> Runner | None:
    """None once the run has ended."""
    host = run.executor.host if run is not None and run.executor.current is run else None
    return host if isinstance(host, Runner) else None


def calling_run() -> Run | None:
    return running.current_run.get() or owner_of(threading.current_thread())


class _ThreadsRun:
    """Stands for the executor, to a thread that lacks its job's context."""

    @property
    def current(self) -> Run | None:
        run = owner_of(threading.current_thread())
        return run if runner_of(run) else None


def _track_tasks(loop: asyncio.AbstractEventLoop) -> None:
    apps_factory: Any = loop.get_task_factory()

    def make_task(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any], **options: Any) -> Any:
        runner = runner_of(running.current_run.get()) if asyncio.iscoroutine(coroutine) else None
        if runner is not None:
            coroutine = _steps.Steps(coroutine, runner.serial)
        if apps_factory is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = apps_factory(loop, coroutine, **options)
        if runner is not None:
            tasks = runner.tasks = set() if runner.tasks is None else runner.tasks
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task

    loop.set_task_factory(make_task)  # type: ignore[arg-type]


def _call_for(run: Run, serial: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """On a pool's thread, which is the run's for that long."""
    thread = threading.current_thread()
    setattr(thread, _OWNER, run)
    _steps.set_running(serial)
    try:
        if run.timed_out and run.executor.current is not run:
            raise concurrent.futures.CancelledError("the job that submitted this has timed out")
        return function(*args, **kwargs)
    finally:
        _steps.set_running(0)
        setattr(thread, _OWNER, None)


def install(loop: asyncio.AbstractEventLoop) -> None:
    """The standard library has no hooks for these, so three of its functions are wrapped, in this process alone."""
    pool, plain_exit = concurrent.futures.ThreadPoolExecutor, os._exit
    plain_start = threading.Thread.start
    plain_submit: Callable[..., Any] = pool.submit

    @functools.wraps(plain_start)
    def start(thread: threading.Thread) -> None:
        is_pools = getattr(thread, "_target", None) is concurrent.futures.thread._worker
        if not is_pools and not thread.name.startswith("forkfetch"):
            setattr(thread, _OWNER, calling_run())
        plain_start(thread)

    @functools.wraps(plain_submit)
    def submit(executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (run := calling_run()) is None or (runner := runner_of(run)) is None:
            return plain_submit(executor, function, *args, **kwargs)
        return plain_submit(executor, _call_for, run, runner.serial, function, *args, **kwargs)

    @functools.wraps(plain_exit)
    def exit_at_once(status: int) -> NoReturn:
        _steps.note_exit()
        plain_exit(status)

    for owner, name, wrapper in (
        (threading.Thread, "start", start),
        (pool, "submit", submit),
        (os, "_exit", exit_at_once),
    ):
        setattr(owner, name, wrapper)
    _track_tasks(loop)
    running.executors.append(_ThreadsRun())
