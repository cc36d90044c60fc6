"""A timeout ends its own run, with all that it started, and no other."""

import time

import psutil
import pytest

from harness.fleet import is_running
from harness.waiting import wait_for

on_the_loop = pytest.mark.parametrize("kind", ["coroutines"])
on_threads = pytest.mark.parametrize("kind", ["threads"])


def dead(project, count=1):
    return sorted((job["class"], job["error_class"]) for job in project.wait_for_stored("dead", count))


def finish(project, master, neighbours):
    """They have run once each."""
    project.open_gate()
    project.wait_for("done", neighbours)
    assert master.stop() == 0
    assert len(project.events("start")) == neighbours
    assert project.leftovers() == []


def test_a_job_that_answers_its_timeout_with_requeue_has_timed_out(project, define, kind):
    jobs = define("""
        @either(timeout=0.1, retries=0)
        async def polls():
            try:
                while not current_job().stopping:
                    await pause(0.01)
            finally:
                raise Requeue()
    """)
    jobs.waits.enqueue()
    jobs.polls.enqueue()
    master = project.start(f"--{kind}", 5)
    assert dead(project) == [("polls", "JobTimeout")]
    assert len(master.children("worker")) == 1
    finish(project, master, 1)


@on_the_loop
@pytest.mark.parametrize("where", ["block()", "asyncio.create_task(block())"])
def test_a_job_that_blocks_the_loop_is_named_and_spends_no_neighbours_time(project, define, where):
    jobs = define(f"""
        async def block():
            while True:
                pass

        @app.job(timeout=1.5, retries=0)
        async def blocks():
            await {where}

        @app.job(timeout=1, retries=0)
        async def brief():
            note("start")
            await asyncio.sleep(0.3)
            note("done")
    """)
    jobs.brief.enqueue()
    handle = jobs.blocks.enqueue()
    master = project.start("--coroutines", 5)
    assert dead(project) == [("jobs.blocks", "JobTimeout")]
    finish(project, master, 1)
    assert master.log.count(f"jobs.blocks jid={handle.jid} has blocked the event loop") == 1


@on_the_loop
@pytest.mark.parametrize("spawn", ["subprocess.Popen(SLEEP)", "await asyncio.create_subprocess_exec(*SLEEP)"])
def test_a_timed_out_jobs_process_is_killed_and_its_neighbours_is_not(project, define, spawn):
    jobs = define(f"""
        import subprocess, uvloop
        SLEEP = ["sleep", "100"]
        if "forkfetch" in sys.argv[0]:
            asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
        kept = []

        async def start_things(name):
            kept.append(process := {spawn})
            note(name, process.pid)
            await ahold() if name == "neighbour" else await asyncio.sleep(100)

        neighbour = app.job(name="neighbour")(start_things)
        late = app.job(name="late", timeout=0.2, retries=0)(start_things)
    """)
    jobs.neighbour.enqueue("neighbour")
    jobs.late.enqueue("late")
    master = project.start("--coroutines", 5)
    assert dead(project) == [("late", "JobTimeout")]
    assert "the processes that it had left were ended, and its worker is replaced" in master.log
    running = {child.pid for child in master.descendants()}
    assert project.values("neighbour")[0] in running and project.values("late")[0] not in running
    finish(project, master, 1)


@on_the_loop
def test_a_timed_out_jobs_task_is_cancelled_only_if_no_neighbour_can_be_waiting_for_it(project, define):
    jobs = define("""
        tasks = {}

        async def shares(name):
            if name not in tasks:
                tasks[name] = asyncio.create_task(ahold(gate=name))
            try:
                await asyncio.shield(tasks[name])
            finally:
                note("ended", [current_job().name, tasks[name].done()])

        late = app.job(name="late", timeout=0.2, retries=0)(shares)
        patient = app.job(name="patient", retries=0)(shares)
    """)
    jobs.late.enqueue("open")
    jobs.patient.enqueue("open")
    master = project.start("--coroutines", 5)
    project.wait_for("ended")
    surveyed = time.monotonic() + 0.3
    wait_for(lambda: time.monotonic() > surveyed or len(project.events("ended")) > 1)
    assert len(project.working()) == 2
    project.open_gate()
    assert dead(project) == [("late", "JobTimeout")]
    assert project.values("ended") == [["late", False], ["patient", True]] and len(project.events("done")) == 1
    assert "replaced" not in master.log
    jobs.late.enqueue("never")
    assert dead(project, 2) == [("late", "JobTimeout")] * 2
    assert "the tasks that it had left were ended, and its worker is replaced" in master.log


@on_threads
def test_a_thread_that_waits_for_a_result_gets_its_timeout(project, define):
    jobs = define("""
        elsewhere = app.job(name="elsewhere", queue="unserved", result_ttl=60)(hold)

        @app.job(timeout=0.1, retries=0)
        def waits_for_one():
            elsewhere.enqueue().result()
    """)
    jobs.waits_for_one.enqueue()
    master = project.start("--threads", 5, "--queues", "default")
    assert dead(project) == [("jobs.waits_for_one", "JobTimeout")]
    assert "replaced" not in master.log


@pytest.mark.long
@on_the_loop
def test_many_short_blocks_spend_no_neighbours_time_and_are_reported(project, define):
    jobs = define("""
        @app.job
        async def blocks():
            await asyncio.sleep(0.1)
            time.sleep(0.3)

        @app.job(timeout=1.2, retries=0)
        async def brief():
            note("start")
            for _ in range(5):
                await asyncio.sleep(0.05)
            note("done")
    """)
    jobs.brief.enqueue()
    jobs.blocks.enqueue_many([()] * 15)
    master = project.burst("--coroutines", 20)
    assert (len(project.events("done")), project.stored("dead")) == (1, [])
    assert master.log.count("has blocked the event loop of worker 0 for a moment") == 1


@pytest.mark.long
@on_the_loop
def test_an_async_job_is_not_failed_for_a_thread_that_holds_the_gil(project, define):
    jobs = define("""
        in_step = threading.Event()

        @app.job(timeout=0.5, retries=0)
        def holds_the_gil():
            in_step.wait(0.2)
            ctypes.PyDLL(None).system(b"sleep 100")

        @app.job(timeout=0.5, retries=0)
        async def innocent():
            in_step.set()
            time.sleep(0.05)
            note("done")
    """)
    jobs.holds_the_gil.enqueue()
    jobs.innocent.enqueue()
    project.start("--coroutines", 5, "--max-crashes", 2)
    project.wait_for("done")
    assert dead(project) == [("jobs.holds_the_gil", "JobTimeout")]


@on_the_loop
def test_a_job_that_leaves_a_thread_keeps_its_permit_until_its_worker_is_gone(project, define):
    jobs = define("""
        @app.job(timeout=0.1, retries=0, limits=[Concurrency(1)])
        async def leaves_a_thread():
            note("hanging")
            await asyncio.to_thread(time.sleep, 100)
    """)
    jobs.aheld.enqueue()
    jobs.leaves_a_thread.enqueue()
    master = project.start("--coroutines", 5)
    worker = psutil.Process(project.wait_for("hanging")[0]["pid"])
    master.wait_for_log("runs on past its timeout or cancellation, so worker 0 is replaced")
    wait_for(lambda: master.children("worker", "idle"))
    assert is_running(worker) and project.stored("dead") == [] and project.redis.keys("forkfetch:permits:*")
    project.open_gate()
    assert dead(project) == [("jobs.leaves_a_thread", "JobTimeout")]
    assert not is_running(worker) and len(project.events("hanging")) == 1
    finish(project, master, 1)


@pytest.mark.long
@on_threads
def test_the_neighbours_of_a_stuck_thread_are_requeued_after_the_shutdown_timeout(project, define):
    jobs = define("""
        @app.job(timeout=0.1, retries=0)
        def hangs():
            time.sleep(100)
    """)
    jobs.held.enqueue()
    jobs.hangs.enqueue()
    project.start("--threads", 5, "--shutdown-timeout", 0.2)
    assert dead(project) == [("jobs.hangs", "JobTimeout")]
    project.wait_for("start", 2)
    wait_for(lambda: len(project.working()) == 1)
    assert not {"crashes", "retry_count"} & project.working()[0].keys()


@pytest.mark.long
@on_threads
def test_a_thread_that_holds_the_gil_for_good_costs_its_neighbours_no_retry(project, define):
    jobs = define("""
        @app.job(timeout=0.5, retries=0)
        def holds_the_gil():
            ctypes.PyDLL(None).system(b"sleep 100")

        @app.job(timeout=0.4, retries=0)
        def brief():
            time.sleep(0.2)
            note("done")
    """)
    jobs.brief.enqueue()
    jobs.holds_the_gil.enqueue()
    project.start("--threads", 5, "--max-crashes", 2)
    project.wait_for("done")
    assert dead(project) == [("jobs.holds_the_gil", "JobTimeout")]


@pytest.mark.long
@on_the_loop
def test_a_loop_that_is_far_behind_is_not_taken_for_frozen(project, define):
    jobs = define("""
        @app.job
        async def computes():
            await ahold(gate="compute")
            time.sleep(0.02)

        @app.job(timeout=0.5, retries=0)
        async def late():
            (HERE / "gate-compute").touch()
            await asyncio.sleep(100)
    """)
    jobs.computes.enqueue_many([()] * 350)
    master = project.start("--coroutines", 400)
    project.wait_for("start", 350)
    jobs.late.enqueue()
    assert dead(project) == [("jobs.late", "JobTimeout")]
    finish(project, master, 350)
