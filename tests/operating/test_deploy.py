"""The files in examples/deploy, and the master as the first process of a container."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from forkfetch.master.supervisor import LAST_TRY_SECONDS
from forkfetch.system.settings import Settings
from harness.fleet import COMMAND, is_running, title
from harness.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples/deploy"
ENVIRONMENT = {
    "PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}",
    "FORKFETCH_WORKERS": "1",
    "FORKFETCH_HEARTBEAT_TTL": "2",
}


def master_under(manager):
    (found,) = manager.children("master")
    return found


def test_the_procfile_under_honcho_loses_nothing_to_a_stop_or_a_kill(project):
    jobs = project.define()
    shutil.copy(EXAMPLES / "Procfile", project.folder)
    jobs.gated.enqueue("long")
    jobs.quick.enqueue("next")

    def start(runs):
        honcho = project.spawn(sys.executable, "-m", "honcho", "start", env=ENVIRONMENT)
        project.wait_for("start", runs)
        return honcho

    honcho = start(1)
    honcho.stop()
    assert "Re-queued 1 unfinished jobs" in honcho.log and "SIGKILL" not in honcho.log
    assert [job["args"] for job in project.queued()] == [["long"], ["next"]]
    assert project.leftovers() == []

    honcho = start(2)
    tree = honcho.descendants()
    master_under(honcho).kill()
    honcho.wait()
    wait_for(lambda: not any(map(is_running, tree)))

    honcho = start(3)
    project.open_gate()
    project.wait_for("done", 2)
    honcho.stop()
    assert sorted(project.values("done")) == ["long", "next"]
    assert project.leftovers() == []


@pytest.mark.long
def test_the_entry_under_supervisord_loses_nothing_to_a_stop_or_a_kill(project):
    jobs = project.define()
    shutil.copy(EXAMPLES / "supervisord.conf", project.folder)
    jobs.gated.enqueue("finishes", "first")
    jobs.gated.enqueue("killed", "second")
    daemon = project.spawn(COMMAND.with_name("supervisord"), "-n", "-c", "supervisord.conf", env=ENVIRONMENT)
    control = COMMAND.with_name("supervisorctl"), "-c", "supervisord.conf"
    project.wait_for("start")

    stopper = project.spawn(*control, "stop", "forkfetch")
    wait_for(lambda: "Stopping" in (project.folder / "forkfetch.log").read_text())
    project.open_gate("first")
    assert stopper.wait() == 0
    daemon.wait_for_log("stopped: forkfetch (exit status 0)")
    assert (project.values("done"), len(project.queued()), project.leftovers()) == (["finishes"], 1, [])

    assert project.run(*control, "start", "forkfetch").returncode == 0
    project.wait_for("start", 2)
    master_under(daemon).kill()
    project.wait_for("start", 3)
    project.open_gate("second")
    assert daemon.stop() == 0
    assert (project.values("done"), project.queued(), project.leftovers()) == (["finishes", "killed"], [], [])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("Procfile", r"kill (\d+) s after TERM"),
        ("supervisord.conf", r"stopwaitsecs = (\d+)"),
        ("forkfetch.service", r"TimeoutStopSec=(\d+)"),
        ("Dockerfile", r"--stop-timeout (\d+)"),
        ("kubernetes.yaml", r"terminationGracePeriodSeconds: (\d+)"),
    ],
)
def test_each_example_leaves_the_master_time_to_requeue(name, pattern):
    text = (EXAMPLES / name).read_text()
    (given,) = re.findall(r"--shutdown-timeout[\", ]+(\d+)", text)
    timeout = Settings.read({"shutdown_timeout": given}).shutdown_timeout
    assert int(re.search(pattern, text)[1]) >= timeout + LAST_TRY_SECONDS


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has pid namespaces")
def test_as_pid_1_the_master_reaps_orphans_replaces_workers_and_obeys_term(project):
    jobs = project.define("""
        @app.job
        def leave_orphans():
            for _ in range(5):
                os.system("sleep 600 &")
            note("parent", os.getppid())

        @app.job
        def crash():
            os._exit(7)
    """)
    namespace = "unshare", "--map-root-user", "--pid", "--kill-child"
    outside = project.spawn(*namespace, COMMAND, "--workers", 1, "--max-crashes", 1, "jobs")
    jobs.leave_orphans.enqueue()
    assert project.wait_for("parent")[0]["value"] == 1
    master = master_under(outside)

    def adopted():
        found = [child for child in master.children() if title(child) == "sleep 600"]
        return found if len(found) == 5 else None

    orphans = wait_for(adopted)
    for orphan in orphans:
        orphan.kill()
    wait_for(lambda: not any(psutil.pid_exists(orphan.pid) for orphan in orphans), "the zombies to be reaped")

    jobs.crash.enqueue()
    assert "status 7" in project.wait_for_stored("dead")[0]["error_message"]
    jobs.gated.enqueue()
    project.wait_for("start")
    master.send_signal(signal.SIGTERM)  # The kernel would drop it, had PID 1 no handler.
    outside.wait_for_log("Stopping")
    project.open_gate()
    assert outside.wait() == 0
    assert (project.values("done"), project.leftovers()) == ([None], [])
