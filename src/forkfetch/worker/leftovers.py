"""What an interrupted job has left working: processes, tasks and threads. None may outlast its hold on the job."""

import os
import threading
import time

from forkfetch.system import lineages, portable
from forkfetch.worker import pools, threads
from forkfetch.worker.event_loop import EventLoop

GRACE = 0.5  # For a thread that is about to end, such as one whose process was just killed.
MAYBE_A_PROCESS = "what may be its process"


class Leftovers:
    """Make it once the start hooks have run. What they opened is no job's, and lives as long as the worker."""

    def __init__(self, event_loop: EventLoop) -> None:
        self._event_loop = event_loop
        self._processes = lineages.processes(lineages.own, os.getpid())
        self._threads = set(threading.enumerate())
        self._tasks = event_loop.tasks()
        self.found_any = False  # The app may have kept one for later jobs, so the worker is then unfit for more.

    def kill_processes(self) -> None:
        killed = lineages.kill_all(self.of_jobs)
        self.found_any |= bool(killed)
        deadline = time.monotonic() + GRACE
        while lineages.still_running(killed) and time.monotonic() < deadline:
            time.sleep(0.001)

    def end(self, run_age: float, job_package: str) -> str | None:
        """Returns what is still working, if anything is. Only this process's exit can stop that."""
        run_started = time.monotonic() - run_age
        self.kill_processes()
        if tasks := self._event_loop.tasks() - self._tasks:
            self.found_any = True
            if not self._event_loop.cancel(tasks, GRACE):
                return "a task"
        deadline = time.monotonic() + GRACE
        while thread := threads.first_working(self._threads, time.monotonic() - run_started, job_package):
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)
        self.kill_processes()  # Any that those have started meanwhile.
        if thread:
            return f"the thread {thread.name!r}"
        return MAYBE_A_PROCESS if portable.may_have_unlisted_descendants() else None

    def of_jobs(self) -> set[int]:
        """The processes that some job has started, and that may be working."""
        family = lineages.processes(lineages.own, os.getpid()) - pools.helper_processes()
        others = lineages.still_running(family - self._processes - pools.idle_processes())
        while spared := {pid for pid in others if portable.parent_of(pid) in family - others}:
            others -= spared
        return others
