"""Slim images, gVisor and macOS. Each is simulated by taking from Linux what that system lacks."""

import signal
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from harness.fleet import COMMAND
from harness.waiting import wait_for
from tests.guarantees.test_leftovers import living

# gVisor lets only some limits be set.
GVISOR = """
import resource
plain_set, plain_prlimit = resource.setrlimit, resource.prlimit
SETTABLE = [getattr(resource, f"RLIMIT_{name}") for name in "NOFILE AS CPU DATA FSIZE STACK RSS CORE NPROC".split()]

def setrlimit(which, limits):
    if which not in SETTABLE:
        raise ValueError("not allowed to raise maximum limit")
    plain_set(which, limits)

def prlimit(pid, which, *limits):
    if limits and which not in SETTABLE:
        raise PermissionError()
    return plain_prlimit(pid, which, *limits)

resource.setrlimit, resource.prlimit = setrlimit, prlimit
"""

MACOS = """
import importlib.util, os, psutil, resource, ssl, subprocess, sys, time
sys.modules["setproctitle"] = None
path = os.path.dirname(importlib.util.find_spec("forkfetch").origin) + "/system/portable.py"
spec = importlib.util.spec_from_file_location("forkfetch.system.portable", path)
sys.platform = "darwin"
import urllib.request
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
sys.platform = "linux"
del resource.prlimit, os.sched_getaffinity, os.waitid, time.CLOCK_BOOTTIME

plain_set = resource.setrlimit

def setrlimit(which, limits):
    if which == resource.RLIMIT_NOFILE and limits[0] > 1000:
        raise ValueError("current limit exceeds maximum limit")
    plain_set(which, limits)

resource.setrlimit = setrlimit
setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
"""

# The module through which urllib asks macOS for its proxies.
SCPROXY = """
import posix
loaded_in = posix.getpid()

def _get_proxies():
    return {"http": "http://127.0.0.1:9"} if posix.getpid() == loaded_in else posix.abort()

def _get_proxy_settings():
    return {"exclude_simple": True, "exceptions": ()} if posix.getpid() == loaded_in else posix.abort()
"""

JOBS = """
import subprocess

@app.job(retries=0, result_ttl=60)
def spawns(daemon):
    orphan = subprocess.getoutput(f"{'setsid' * daemon} sleep 100 >/dev/null 2>&1 & echo $!")
    child = subprocess.Popen(["sleep", "100"], start_new_session=daemon, env={})
    note("spawned", [int(orphan), child.pid])
    child.wait()
"""


def start_on(system, project, *flags):
    command = COMMAND, "--workers", 1, "--heartbeat-ttl", 2, *flags, "jobs"
    if system == "no /proc":
        hiding = 'mount -t tmpfs none /proc && exec "$@"'
        return project.spawn("unshare", "--map-root-user", "--mount", "sh", "-c", hiding, "sh", *command)
    (site := project.folder / "site").mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text({"gVisor": GVISOR, "macOS": MACOS}[system])
    (site / "_scproxy.py").write_text(SCPROXY)
    return project.spawn(*command, env={"PYTHONPATH": str(site)})


def required_on(platform):
    wanted = map(Requirement, requires("forkfetch"))
    return {each.name for each in wanted if not each.marker or each.marker.evaluate({"sys_platform": platform})}


def test_a_zone_is_known_in_an_image_with_no_zone_files(project):
    assert "tzdata" in required_on("linux")
    project.define("""
        @app.cron("0 3 * * *", tz="Europe/Paris")
        def nightly(): ...
    """)
    project.burst(env={"PYTHONTZPATH": ""})


def test_a_mac_does_not_install_setproctitle():
    assert required_on("linux") - required_on("darwin") == {"setproctitle"}


SYSTEMS = pytest.mark.parametrize("system", ["gVisor", "macOS", "no /proc"])


def spawn_on(system, project, *flags):
    """With no /proc, nothing can find a process that has left its group."""
    jobs = project.define(JOBS)
    handle = jobs.spawns.enqueue(system != "no /proc")
    master = start_on(system, project, *flags)
    pids = project.wait_for("spawned", timeout=10)[0]["value"]
    assert living(pids) == pids and "sitecustomize" not in master.log
    return master, handle, pids


@SYSTEMS
@pytest.mark.parametrize("flags", [(), ("--threads", 2)])
@pytest.mark.long
def test_an_interrupted_jobs_processes_are_gone_before_it_moves(project, system, flags):
    master, handle, pids = spawn_on(system, project, "--max-memory", 10_000, *flags)
    handle.cancel(running=True)
    wait_for(lambda: not project.working(), "the job to end", timeout=4)
    assert living(pids) == []
    project.push()
    project.wait_for("done")
    assert master.stop() == 0


@SYSTEMS
def test_a_killed_master_leaves_nothing_running(project, system):
    master, _, pids = spawn_on(system, project)
    pids += [child.pid for child in master.descendants()]
    master.signal(signal.SIGKILL)
    wait_for(lambda: not living(pids), "them to die", timeout=4)


def test_with_no_proc_a_timeout_that_started_no_process_keeps_its_worker(project):
    jobs = project.define("app.job(name='naps', timeout=0.1, retries=0)(lambda: note('start') or time.sleep(60))")
    project.push("naps")
    jobs.quick.enqueue()
    assert start_on("no /proc", project, "--burst").wait() == 0
    assert len({event["pid"] for event in project.events()}) == 1
    assert [job["error_class"] for job in project.stored("dead")] == ["JobTimeout"]


def test_on_a_mac_a_job_reads_the_systems_proxies_and_many_coroutines_get_their_open_files(project):
    jobs = project.define("""
        import resource
        from urllib import request

        @app.job
        def asks():
            note("proxies", [request.getproxies_macosx_sysconf(), request.proxy_bypass_macosx_sysconf("a")])
            note("files", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    """)
    jobs.asks.enqueue()
    assert start_on("macOS", project, "--burst", "--coroutines", 399).wait() == 0
    assert project.values("proxies") == [[{"http": "http://127.0.0.1:9"}, True]]
    assert project.values("files") == [2 * 400 + 64]
