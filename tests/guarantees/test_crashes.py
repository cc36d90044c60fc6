"""Workers, masters and whole trees that die."""

import signal
import sys
import time

import psutil
import pytest

from harness.fleet import is_running
from harness.waiting import wait_for

POISON = """
@app.job
def segfault():
    note("poison")
    ctypes.string_at(0)

@app.job
def exit_zero():
    note("poison")
    os._exit(0)

@app.job
def kill_tree():
    note("poison")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)
"""


@pytest.mark.long
def test_another_master_reruns_a_killed_trees_job_within_30_s_by_default(project):
    jobs = project.define()
    first = project.start(ttl=None)
    jobs.gated.enqueue("a")
    project.wait_for("start")
    # As if on another host, where nothing but the heartbeat tells.
    (project.folder / "far.py").write_text(
        "from forkfetch import Master\nfrom forkfetch.system import portable\nportable.pid_space = lambda: None\n"
        "Master('jobs', workers=1).serve()"
    )
    second = project.spawn(sys.executable, "far.py").wait_until_idle()
    first.kill_tree()
    killed = time.time()
    restarted = project.wait_for("start", 2, timeout=40)[1]["time"]
    assert 20 < restarted - killed < 30
    project.open_gate()
    assert second.stop() == 0
    assert "Re-queued 1 orphaned jobs" in second.log
    assert project.values("done") == ["a"]
    assert project.leftovers() == []


@pytest.mark.alone
def test_a_restart_on_the_same_host_reruns_the_job_within_5_s_by_default(project):
    jobs = project.define()
    first = project.start(ttl=None)
    jobs.gated.enqueue()
    project.wait_for("start")
    first.kill_tree()
    restart = time.time()
    project.start(ttl=None)
    assert project.wait_for("start", 2)[1]["time"] - restart < 5


def test_burst_waits_to_recover_a_master_that_has_just_died(project):
    jobs = project.define()
    first = project.start()
    jobs.gated.enqueue("a")
    project.wait_for("start")
    first.kill_tree()
    project.open_gate()
    project.burst()
    assert project.values("done") == ["a"]


def test_workers_die_with_their_master(project):
    jobs = project.define()
    master = project.start(workers=2).wait_until_idle(2)
    jobs.gated.enqueue()
    project.wait_for("start")
    children = master.descendants()
    assert len(children) == 4
    master.signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, children)), "the children to die")
    assert len(project.working()) == 1


def test_a_worker_that_changes_user_still_dies_with_its_master(project):
    project.define("app.on_worker_start(lambda: ctypes.CDLL(None).prctl(1, ctypes.c_ulong(0)))  # As setuid does.")
    jobs = project.modules[0]
    master = project.start()
    jobs.gated.enqueue()
    worker = psutil.Process(project.wait_for("start")[0]["pid"])
    master.signal(signal.SIGKILL)
    wait_for(lambda: not is_running(worker), "the worker to die")


def test_same_host_and_pid_and_colons_in_names(project):
    jobs = project.define()
    (project.folder / "odd.py").write_text(
        "import socket\nfrom forkfetch import Master\nsocket.gethostname = lambda: 'fe80::1:host'\n"
        "Master('jobs', workers=2, queues='a:b:1,a:b', heartbeat_ttl=2).serve()"
    )
    live = project.spawn(sys.executable, "odd.py").wait_until_idle(2)
    jobs.gated.using(queue="a:b:1").enqueue("live")
    project.wait_for("start")
    # What an earlier container with this very hostname and pid left behind.
    (identity, entry), ghost = project.redis.hgetall("forkfetch:registry").popitem(), f"fe80::1:host:{live.pid}:0dead0"
    jobs.quick.using(queue="elsewhere:1:x").enqueue("orphan")
    working = f"forkfetch:working:{ghost}:0.1:elsewhere:1:x"
    project.redis.lmove("queue:elsewhere:1:x", working)
    project.redis.hset(f"forkfetch:lists:{ghost}", project.prefix + working, "elsewhere:1:x")
    project.redis.hset("forkfetch:registry", ghost, entry.replace(b'"started":"', b'"started":"1'))
    live.wait_for_log("Re-queued 1 orphaned jobs")
    assert [job["args"] for job in project.queued("elsewhere:1:x")] == [["orphan"]]
    wait_for(lambda: project.redis.hkeys("forkfetch:registry") == [identity])
    assert project.values("start") == ["live"]
    assert len(project.working()) == 1


@pytest.mark.alone
@pytest.mark.long
def test_a_successor_with_the_same_name_takes_over_but_never_from_a_live_namesake(project):
    jobs = project.define()
    (project.folder / "far.py").write_text(
        "from forkfetch import Master\nfrom forkfetch.system import portable\nportable.pid_space = lambda: None\n"
        "Master('jobs', workers=1, name='web.1').serve()"
    )
    first = project.spawn(sys.executable, "far.py")
    jobs.gated.enqueue()
    project.wait_for("start")
    twin = project.spawn(sys.executable, "far.py").wait_until_idle()
    identity = next(key for key in project.redis.hkeys("forkfetch:registry") if b":%d:" % first.pid in key)
    beats = set()
    wait_for(lambda: beats.add(project.redis.hget(identity, "beat")) or len(beats) > 2, "two more beats")
    assert twin.stop() == 0
    assert len(project.events("start")) == 1
    first.kill_tree()
    restart = time.time()
    project.spawn(sys.executable, "far.py")
    assert project.wait_for("start", 2)[1]["time"] - restart < 5


def test_a_job_that_holds_the_gil_for_three_ttls_runs_once(project):
    jobs = project.define("""
        @app.job
        def hog():
            note("start")
            ctypes.PyDLL(None).sleep(6)
            note("done")
    """)
    masters = [project.start().wait_until_idle(), project.start().wait_until_idle()]
    jobs.hog.enqueue()
    project.wait_for("done")
    assert [master.stop() for master in masters] == [0, 0]
    assert len(project.events("start")) == 1
    assert project.queued() == []


def test_a_master_stopped_past_its_ttl_registers_again_and_its_late_ack_harms_nothing(project):
    jobs = project.define("""
        @app.job(unique=Unique())
        def single():
            note("start")
            wait_for_gate(str(os.getpid()))
            note("done")
    """)
    stopped = project.start()
    jobs.single.enqueue()
    first = project.wait_for("start")[0]["pid"]
    other = project.start().wait_until_idle()
    stopped.signal(signal.SIGSTOP)
    second = project.wait_for("start", 2)[1]["pid"]
    stopped.signal(signal.SIGCONT)
    project.open_gate(first)
    stopped.wait_until_idle()
    assert len(project.working()) == 1
    assert jobs.single.enqueue().duplicate
    assert project.redis.hlen("forkfetch:registry") == 2
    jobs.quick.enqueue("more")
    assert project.wait_for("done", 2)[1]["pid"] == first
    project.open_gate(second)
    assert [stopped.stop(), other.stop()] == [0, 0]
    assert project.leftovers() == []


def test_a_workers_death_repeats_its_running_job_and_nothing_else(project):
    jobs = project.define("""
        @app.job
        def die_once():
            note("start")
            if not (HERE / "died").exists():
                (HERE / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    jobs.quick.enqueue_many((n,) for n in range(1000))
    jobs.die_once.enqueue()
    jobs.quick.enqueue_many((n,) for n in range(1000, 2000))
    project.burst()
    assert project.values("done") == list(range(2000))
    assert len(project.events("start")) == 2


def test_identical_payloads_are_each_run_around_a_crash(project):
    project.define("""
        @app.job
        def count():
            note("start")
            if (HERE / "events").read_text().count("start") == 300:
                os._exit(1)
    """)
    project.redis.lpush("queue:default", *[b'{"class":"jobs.count","args":[]}'] * 500)
    project.burst()
    assert len(project.events("start")) == 501


def test_a_dead_workers_subprocesses_are_killed(project):
    jobs = project.define("""
        import subprocess
        @app.job
        def spawn():
            note("child", subprocess.Popen(["sleep", "60"]).pid)
            wait_for_gate()
    """)
    project.start("--max-crashes", 1)
    jobs.spawn.enqueue()
    event = project.wait_for("child")[0]
    child = psutil.Process(event["value"])
    psutil.Process(event["pid"]).kill()
    wait_for(lambda: not is_running(child), "the subprocess to die")


@pytest.mark.parametrize(("job", "error"), [("segfault", "SIGSEGV"), ("exit_zero", "exited with status 0")])
def test_a_job_that_kills_its_worker_is_buried_on_the_third_try(project, job, error):
    jobs = project.define(POISON)
    master = project.start(workers=3).wait_until_idle(3)
    jobs.gated.enqueue_many([("a",), ("b",)])
    project.wait_for("start", 2)
    getattr(jobs, job).enqueue()
    [dead] = project.wait_for_stored("dead")
    assert (dead["crashes"], dead["error_class"]) == (3, "WorkerCrashed")
    assert error in dead["error_message"]
    first, second, third = (event["time"] for event in project.events("poison"))
    assert third - second >= 2 > second - first
    project.open_gate()
    assert master.stop() == 0
    assert sorted(project.values("start")) == sorted(project.values("done")) == ["a", "b"]
    assert project.leftovers() == []


def test_a_job_that_kills_the_whole_tree_is_buried_and_its_neighbours_finish(project):
    jobs = project.define(
        POISON
        + """
@app.job
def innocent(n):
    time.sleep(1)
    note("done", n)
"""
    )
    jobs.innocent.enqueue_many([(1,), (2,)])
    jobs.kill_tree.enqueue()
    master = project.start(workers=3)

    def supervise():
        nonlocal master
        if master.popen.poll() is not None:
            master = project.start(workers=3)
        return project.stored("dead") and set(project.values("done")) == {1, 2}

    wait_for(supervise, "the burial", timeout=90)
    assert [job["class"] for job in project.stored("dead")] == ["jobs.kill_tree"]
    assert len(project.events("poison")) == 3


def test_workers_that_die_at_boot_are_restarted_with_growing_pauses(project):
    project.define("""
        @app.on_worker_start
        def fail():
            note("boot")
            raise RuntimeError("no database")
    """)
    master = project.start()
    times = [event["time"] for event in project.wait_for("boot", 5)]
    assert times[4] - times[3] >= 0.8
    assert "no database" in master.log
    assert project.start("--burst").wait() == 2


@pytest.mark.parametrize("ending", ["return", "sys.exit(3)"])
def test_a_process_forked_by_a_job_does_not_become_a_worker(project, ending):
    jobs = project.define(f"""
        @app.job
        def fork():
            if (pid := os.fork()) == 0:
                {ending}
            note("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """)
    jobs.fork.enqueue()
    jobs.quick.enqueue_many((n,) for n in range(10))
    project.burst()
    assert project.values("status") == [0 if ending == "return" else 3]
    assert project.values("done") == list(range(10))
    assert project.stored("retry") == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_housekeeper_that_dies_or_hangs_is_replaced(project, number):
    jobs = project.define()
    master = project.start()
    [housekeeper] = wait_for(lambda: master.children("housekeeper", "running"))
    housekeeper.send_signal(number)
    jobs.quick.using(delay=0.2).enqueue()
    project.wait_for("done")
    assert not is_running(housekeeper)
