"""What other systems do in place of Linux's calls, run on Linux."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

import forkfetch
from forkfetch.system import portable
from harness.fleet import is_running
from harness.waiting import wait_for

LINUX_ONLY = re.compile(
    r"/proc/|/sys/|/dev/shm|prctl|epoll|eventfd|signalfd|timerfd|pidfd|memfd|pipe2|inotify|sched_[gs]et|sigwaitinfo"
    r"|sigtimedwait|SIGRTM|SO_PEERCRED|SOCK_NONBLOCK|SOCK_CLOEXEC|SOCK_SEQPACKET|TCP_KEEPIDLE|TCP_USER_TIMEOUT"
    r"|TCP_CORK|TCP_QUICKACK|O_TMPFILE|O_PATH|MAP_POPULATE|CLOCK_BOOTTIME|CLOCK_\w+_COARSE|sys\.platform"
)


def test_only_one_module_makes_calls_that_only_linux_has():
    package = Path(forkfetch.__file__).parent
    sources = [*package.rglob("*.py"), *package.rglob("*.pyx")]
    assert [path.name for path in sources if LINUX_ONLY.search(path.read_text())] == ["portable.py"]


def test_the_portable_answers(monkeypatch):
    monkeypatch.setattr(portable, "LINUX", False)
    monkeypatch.setattr(portable, "psutil", psutil, raising=False)
    assert portable.rss_bytes() >= 0.9 * psutil.Process().memory_info().rss
    assert portable.usable_cpus() == os.cpu_count()
    assert (portable.pid_space(), portable.start_time(os.getpid())) == (None, None)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"pod/cpu.max": "150000 100000\n", "pod/box/cpu.max": "max 100000\n"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
        ({}, float("inf")),
    ],
)
def test_the_cpu_quota_is_the_tightest_of_the_cgroups(tmp_path, files, cores):
    for name, text in {**files, "membership": "0::/pod/box\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert portable.cpu_quota(tmp_path, tmp_path / "membership") == cores


def test_without_linuxs_calls_jobs_time_out_workers_die_with_their_master_and_jobs_come_back(project):
    jobs = project.define("""
        from forkfetch.system import portable

        @app.job(timeout=0.1, retries=0)
        def nap():
            time.sleep(60)

        if __name__ == "__main__":
            import psutil
            portable.LINUX, portable.psutil = False, psutil
            Master(app, workers=1, heartbeat_ttl=2, max_memory=10_000).serve()
    """)
    first = project.spawn(sys.executable, "jobs.py")
    jobs.nap.enqueue()
    assert project.wait_for_stored("dead")[0]["error_message"] == "the job ran past its timeout"
    jobs.gated.enqueue("a")
    project.wait_for("start")
    assert first.children("worker")[0].num_threads() == 2
    children = first.descendants()
    first.signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, children)), "the children to notice")

    project.open_gate()
    second = project.spawn(sys.executable, "jobs.py")
    project.wait_for("done")
    assert second.stop() == 0
    assert project.values("done") == ["a"]
