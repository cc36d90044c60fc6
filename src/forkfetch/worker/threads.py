"""Telling a thread that may be doing a job's work from one that is idle, or is some library's own."""

import concurrent.futures.thread
import os
import sys
import threading
import traceback
from collections.abc import Collection
from types import FrameType

from forkfetch._fast import Run
from forkfetch.system import portable
from forkfetch.worker import pools

_CLOCK_TICK = 0.02
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def stack_of(frame: FrameType) -> list[FrameType]:
    """Innermost first."""
    return [each for each, _ in traceback.walk_stack(frame)]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_a_librarys_own(thread: threading.Thread, stack: list[FrameType], job_package: str) -> bool:
    """A pool's plumbing; or a daemon, such as Sentry's sender, that was given no arguments and runs no app's code."""
    own = [frame for frame in stack if _package(frame) != "threading"]
    if own and _package(own[-1]) in ("multiprocessing", "concurrent", "psycopg_pool"):
        return True
    files = (frame.f_code.co_filename for frame in own)
    is_installed = all(file.startswith((_STANDARD_LIBRARY, "<frozen")) or "-packages/" in file for file in files)
    has_arguments = getattr(thread, "_args", None) or getattr(thread, "_kwargs", None)
    return thread.daemon and is_installed and not has_arguments and job_package not in map(_package, own)


def package_of_job(run: Run) -> str:
    module = getattr(run.definition and run.definition.function, "__module__", None) or ""
    return module.partition(".")[0]


def _pool_has_work(thread: threading.Thread, stack: list[FrameType]) -> bool | None:
    """None for a thread that is no pool's."""
    if of_executor := [frame.f_code.co_name for frame in stack if frame.f_globals is vars(concurrent.futures.thread)]:
        return "run" in of_executor
    return pool.has_work if (pool := pools.managed_by(thread)) else None


def does_work_of_its_starter(thread: threading.Thread, stack: list[FrameType], job_package: str) -> bool:
    has_work = _pool_has_work(thread, stack)
    return not _is_a_librarys_own(thread, stack, job_package) if has_work is None else has_work


def _is_working(thread: threading.Thread, stack: list[FrameType], run_age: float | None, job_package: str) -> bool:
    if run_age is None or (portable.age_of_thread(thread.native_id or 0) or 0) > run_age + _CLOCK_TICK:
        return bool(_pool_has_work(thread, stack))
    return does_work_of_its_starter(thread, stack, job_package)


def first_working(of_hooks: Collection[threading.Thread], run_age: float, job_package: str) -> threading.Thread | None:
    """A pool's with work to do, or any other that was started in the last `run_age` seconds."""
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and (frame := frames.get(thread.ident or 0)):
            stack = stack_of(frame)
            if _is_working(thread, stack, None if thread in of_hooks else run_age, job_package):
                return thread
    return None
