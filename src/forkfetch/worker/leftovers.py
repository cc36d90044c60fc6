"""What an interrupted job has left working: processes, tasks and threads. None may outlast its hold on the job."""

import concurrent.futures.thread
import os
import sys
import threading
import time
import traceback
from types import FrameType

from forkfetch.runtime import marks, system
from forkfetch.worker.event_loop import EventLoop

_GRACE = 0.5  # For a thread that is about to end, such as one whose process was just killed.
_CLOCK_TICK = 0.02


def _is_serving_executor(frame: FrameType) -> bool | None:
    """None for a thread that is not a ThreadPoolExecutor's."""
    functions = [each.f_code.co_name for each, _ in traceback.walk_stack(frame) if _is_executors(each)]
    return "run" in functions if functions else None


def _is_executors(frame: FrameType) -> bool:
    return frame.f_globals is vars(concurrent.futures.thread)


def _has_pool_work(thread: threading.Thread) -> bool:
    """Whether it collects the results of a ProcessPoolExecutor or a multiprocessing pool, and some are to come."""
    caches = (each for each in getattr(thread, "_args", ()) if type(each).__name__ == "_PoolCache")
    return bool(getattr(thread, "pending_work_items", None)) or any(caches)


class Leftovers:
    """Make it once the start hooks have run. What they opened is no job's, and lives as long as the worker."""

    def __init__(self, event_loop: EventLoop) -> None:
        self._event_loop = event_loop
        self._processes = marks.processes(marks.own) - {os.getpid()}
        self._threads = set(threading.enumerate())
        self._tasks = event_loop.tasks()
        self.found_any = False  # The app may have kept one for later jobs, so the worker is then unfit for more.

    def kill_processes(self) -> None:
        killed = marks.kill_all(self._other_processes)
        self.found_any |= bool(killed)
        deadline = time.monotonic() + _GRACE
        while marks.still_running(killed) and time.monotonic() < deadline:
            time.sleep(0.001)

    def end(self, run_started: float) -> str | None:
        """Returns what is still working, if anything is. Only this process's exit can stop that."""
        self.kill_processes()
        if tasks := self._event_loop.tasks() - self._tasks:
            self.found_any = True
            if not self._event_loop.cancel(tasks, _GRACE):
                return "a task"
        deadline = time.monotonic() + _GRACE
        while (thread := self._working_thread(run_started)) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.kill_processes()  # Any that those have started meanwhile.
        return f"the thread {thread.name!r}" if thread else None

    def _other_processes(self) -> set[int]:
        family = marks.processes(marks.own) - {os.getpid()}
        others = marks.still_running(family - self._processes)
        while spared := {pid for pid in others if system.parent_of(pid) in family - others}:
            others -= spared
        return others

    def _working_thread(self, run_started: float) -> threading.Thread | None:
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and (frame := frames.get(thread.ident or 0)):
                busy = _is_serving_executor(frame)
                if busy or (busy is None and (_has_pool_work(thread) or self._is_new(thread, run_started))):
                    return thread
        return None

    def _is_new(self, thread: threading.Thread, run_started: float) -> bool:
        """An older one is some library's, such as one that sends metrics."""
        age = system.age_of_thread(thread.native_id or 0)
        return thread not in self._threads and (age is None or age < time.monotonic() - run_started + _CLOCK_TICK)
