"""With no URL, a real server runs in ./.forkfetch."""

import shutil
import stat
import sys

import pytest

from harness.fleet import COMMAND, is_running, title
from harness.waiting import wait_for
from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    deep = tmp_path.joinpath(*["a folder with a long name"] * 8)
    deep.mkdir(parents=True)
    with Project(deep, None) as made:
        made.define()
        yield made


def enqueue(project, call):
    return project.run(sys.executable, "-c", f"import jobs; jobs.{call}")


def server_of(master):
    return wait_for(lambda: [each for each in master.descendants() if "-server" in title(each)], "a server")[0]


def test_jobs_survive_kill_9_of_everything_in_a_deep_folder(project):
    master = project.start().wait_until_idle()
    assert "the embedded server in" in master.log
    assert stat.S_IMODE((project.folder / ".forkfetch").stat().st_mode) == 0o700
    assert not server_of(master).net_connections("inet")
    assert enqueue(project, "gated.enqueue_many((n,) for n in range(5))").returncode == 0
    project.wait_for("start")
    master.kill_tree()
    project.open_gate()
    assert "Re-queued 1 orphaned jobs" in project.burst().log
    assert project.values("done") == list(range(5))


def test_the_server_is_announced_as_a_warning(project):
    [line] = project.burst("--log-level", "warning").log.splitlines()
    assert " WARNING " in line and "the embedded server in" in line and "Set REDIS_URL" in line


def test_masters_share_the_server_and_the_last_one_stops_it(project):
    first = project.start().wait_until_idle()
    server = server_of(first)
    second = project.start().wait_until_idle()
    assert first.stop() == 0
    assert is_running(server)
    enqueue(project, "quick.enqueue()")
    project.wait_for("done")
    assert second.stop() == 0
    wait_for(lambda: not is_running(server), "the server to stop")


def test_a_killed_master_leaves_no_server_behind(project):
    master = project.start().wait_until_idle()
    tree = master.descendants()
    master.popen.kill()
    wait_for(lambda: not any(map(is_running, tree)), "every process to end")


def test_a_server_that_dies_is_started_again(project):
    master = project.start().wait_until_idle()
    enqueue(project, "gated.enqueue_many([(1,), (2,)])")
    project.wait_for("start")
    server_of(master).kill()
    project.open_gate()
    project.wait_for("done", 2)
    assert master.stop() == 0
    assert project.values("done") == [1, 2]


def test_a_client_with_no_url_and_no_server_names_both_fixes(project):
    error = enqueue(project, "quick.enqueue()").stderr
    assert "EnqueueError: Nothing was enqueued" in error
    assert "Set REDIS_URL, or start `forkfetch" in error


def test_no_url_and_no_server_program(project, tmp_path):
    done = project.run(COMMAND, "jobs", env={"PATH": str(tmp_path)})
    assert done.returncode == 2
    assert done.stderr.endswith("Set REDIS_URL, or install Redis.\n")


def test_a_server_that_will_not_start_is_an_error(project, tmp_path):
    (tmp_path / "redis-server").symlink_to(shutil.which("false"))
    done = project.run(COMMAND, "jobs", env={"PATH": str(tmp_path)})
    assert done.returncode == 2
    assert "would not start. See " in done.stderr
