"""What every job has, for each of many that run at once."""

import json
import signal
from collections import Counter

import pytest

from forkfetch.admin import Admin
from harness.fleet import COMMAND
from harness.waiting import wait_for
from tests.support.probe import Probe

on_the_loop = pytest.mark.parametrize("kind", ["coroutines"])


def test_a_worker_holds_what_it_has_room_for_and_shows_each_run(project, define, kind):
    jobs = define("""
        @either()
        async def reports(number, padding):
            current_job().progress(number, 100)
            note("start", number)
            await gate()
    """)
    jobs.reports.enqueue_many((number, "x" * 1000 * (number == 3)) for number in range(50))
    probe = Probe()
    master = project.start(f"--{kind}", 20, *probe.flags)
    project.wait_for("start", 20)
    with Admin(project.url) as admin:
        wait_for(lambda: sorted(run.progress or () for run in admin.status().running) == [(n, 100) for n in range(20)])
        wait_for(lambda: admin.status().masters[0].busy == 20)
        status = admin.status()
    assert {run.job.name for run in status.running} == {"reports"}
    assert (status.masters[0].workers, status.masters[0].concurrency) == (1, 20)
    assert (len(project.working()), len(project.queued())) == (20, 30)
    probe.wait_for("/readyz", 200)
    metrics = probe.metrics()
    assert [metrics[name,] for name in ("workers", "workers_busy", "concurrency", "jobs_running")] == [1, 1, 20, 20]
    project.open_gate()
    wait_for(lambda: probe.metrics()["jobs_total", "reports", "succeeded"] == 50)
    assert master.stop() == 0
    assert sorted(project.values("start")) == list(range(50))
    assert project.leftovers() == []


@on_the_loop
def test_each_kind_has_its_own_room_and_a_queue_keeps_its_order(project, define):
    jobs = define()
    for number, job in enumerate([jobs.aheld, jobs.held, jobs.aheld, jobs.held, jobs.held, jobs.aheld]):
        job.enqueue(number)
    project.redis.lpush("queue:other", json.dumps({"args": [6], "jid": "a", "class": "aheld"}))
    project.start("--threads", 2, "--coroutines", 4, "--queues", "default,other")
    project.wait_for("start", 5)
    assert sorted(project.values("start")) == [0, 1, 2, 3, 6]
    assert [job["args"] for job in project.queued()] == [[4], [5]]
    project.open_gate()
    project.wait_for("done", 7)


def test_jobs_that_trickle_in_are_shared_between_workers(project, define, kind):
    jobs = define()
    project.start(f"--{kind}", 100, workers=2).wait_until_idle(2)
    for number in range(1, 13):
        jobs.waits.enqueue()
        project.wait_for("start", number)
    shares = Counter(event["pid"] for event in project.events("start"))
    assert len(shares) == 2 and min(shares.values()) >= 3


def test_results_retries_hooks_and_context_stay_with_their_runs(project, define, kind):
    jobs = define("""
        import contextvars, logging
        from concurrent.futures import ThreadPoolExecutor
        mine, pool = contextvars.ContextVar("mine", default=None), ThreadPoolExecutor(2)

        @app.middleware
        def remember(job, call_next):
            assert mine.get() is None
            mine.set(job.args[0])
            result = call_next()
            assert mine.get() == job.args[0] == current_job().args[0]
            return result

        @app.on_error
        async def heard(job, error):
            await asyncio.sleep(0)
            note("error", [job.args[0], str(error)])

        @either(result_ttl=60, retries=1, backoff=lambda *_: 0)
        async def work(number):
            await pause(0.02)
            logging.warning("working on %d", number)
            assert pool.submit(lambda: current_job().args[0]).result() == mine.get() == number
            if number % 3 == 0 and current_job().attempt == 1:
                raise ValueError(number)
            return "x" * 50 * number
    """)
    handles = [jobs.work.enqueue(number) for number in range(30)]
    master = project.burst(f"--{kind}", 30)
    assert [handle.result(0) for handle in handles] == ["x" * 50 * number for number in range(30)]
    assert sorted(project.values("error")) == [[number, str(number)] for number in range(0, 30, 3)]
    assert all(f"work jid={handle.jid}: working on {number}\n" in master.log for number, handle in enumerate(handles))
    assert project.leftovers() == []


def test_limits_and_locks_count_runs_and_not_workers(project, define, kind):
    jobs = define("""
        @either(limits=[Concurrency(3)])
        async def limited(number):
            note("limited", 1)
            await gate()
            await pause(0.005)
            note("limited", -1)

        @either(unique=Unique("while_executing", on_conflict="reschedule"))
        async def exclusive(number):
            note("exclusive", 1)
            await gate()
            note("exclusive", -1)
    """)
    jobs.limited.enqueue_many((number,) for number in range(20))
    jobs.exclusive.enqueue_many([(1,)] * 3)
    master = project.start(f"--{kind}", 50, "--burst")
    wait_for(lambda: sum(map(project.redis.zcard, project.redis.keys("forkfetch:waiting:*"))) == 19)
    project.open_gate()
    assert master.wait() == 0
    for name, runs, most in (("limited", 20, 3), ("exclusive", 3, 1)):
        steps = project.values(name)
        assert (len(steps), max(sum(steps[:at]) for at in range(len(steps)))) == (2 * runs, most)
    assert project.leftovers() == []


def test_a_stop_requeues_the_unfinished_in_order_and_frees_their_permits(project, define, kind):
    jobs = define("""
        @either(limits=[Concurrency(100)])
        async def long(number):
            note("start", number)
            while number % 2 or not current_job().stopping:
                await pause(0.01)
    """)
    jobs.long.enqueue_many((number,) for number in range(12))
    master = project.start(f"--{kind}", 10, "--shutdown-timeout", 1)
    project.wait_for("start", 10)
    assert master.stop() == 0
    assert [job["args"][0] for job in project.queued()] == [1, 3, 5, 7, 9, 10, 11]
    assert not any("crashes" in job or "retry_count" in job for job in project.queued())
    assert project.leftovers() == []


def test_a_quiet_worker_finishes_its_runs_and_takes_no_more(project, define, kind):
    jobs = define()
    jobs.waits.enqueue_many([()] * 3)
    master = project.start(f"--{kind}", 10)
    project.wait_for("start", 3)
    master.signal(signal.SIGTSTP)
    wait_for(lambda: master.children("worker", "finishing"))
    jobs.waits.enqueue()
    project.open_gate()
    wait_for(lambda: not master.children("worker"))
    assert (len(project.events("done")), len(project.queued()), project.working()) == (3, 1, [])


@pytest.mark.parametrize("flag", [("--max-jobs", 3), ("--max-memory", 150)])
def test_a_worker_that_is_replaced_finishes_its_runs_beside_its_successor(project, define, kind, flag):
    jobs = define("""
        kept = []

        @either()
        async def grows():
            kept.append(b"x" * 150_000_000)
            note("grown")
    """)
    jobs.waits.enqueue_many([(1,), (2,)])
    master = project.start(f"--{kind}", 10, "--shutdown-timeout", 0, *flag)
    project.wait_for("start", 2)
    jobs.grows.enqueue()
    wait_for(lambda: master.children("worker", "finishing"))
    jobs.quick.enqueue()
    assert project.wait_for("done")[0]["pid"] != project.wait_for("grown")[0]["pid"]
    project.open_gate()
    wait_for(lambda: len(project.events("done")) == 3 and len(master.children("worker")) == 1)
    assert len(project.events("start")) == 2


def test_connections_do_not_grow_with_the_runs(project, define, kind):
    jobs = define("""
        @either(result_ttl=60, limits=[Concurrency(1000)])
        async def fans_out():
            await noop.aenqueue() if KIND == "coroutines" else noop.enqueue()
            note("start")
            await gate()
    """)
    jobs.fans_out.enqueue_many([()] * 200)
    project.start(f"--{kind}", 300)
    project.wait_for("start", 200)
    assert project.redis.info("clients")["connected_clients"] <= 16


@on_the_loop
def test_each_coroutine_can_have_a_thread_of_the_loops_executor(project, define):
    jobs = define("""
        @app.job
        async def delegates():
            await asyncio.to_thread(hold)
    """)
    jobs.delegates.enqueue_many([()] * 50)
    project.start("--coroutines", 50)
    assert len(project.wait_for("start", 50)) == 50


@on_the_loop
def test_jobs_with_the_same_bytes_each_run_and_bad_entries_are_buried(project, define):
    define()
    project.redis.lpush("queue:default", *[json.dumps({"class": "aheld", "args": [], "jid": "a"})] * 5, "not a job")
    project.push("missing", retry=0)
    master = project.start("--coroutines", 10, "--burst")
    project.wait_for("start", 5)
    project.open_gate()
    assert master.wait() == 0
    assert (len(project.events("done")), project.redis.zcard("dead"), project.leftovers()) == (5, 2, [])


@on_the_loop
@pytest.mark.parametrize("policy", ["", "import uvloop; asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())"])
def test_no_job_can_stop_the_loop_or_fork_a_second_worker(project, define, policy):
    jobs = define(f"""
        if "forkfetch" in sys.argv[0]:
            {policy or "pass"}

        @app.job(retries=0)
        async def exits():
            async def child():
                sys.exit(3)
            await asyncio.create_task(child())

        @app.job
        async def stops():
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0)
            note("loop", type(asyncio.get_running_loop()).__module__)

        @app.job
        async def forks():
            if pid := os.fork():
                note("child", os.waitpid(pid, 0)[1])
    """)
    for job in (jobs.aheld, jobs.exits, jobs.stops, jobs.forks):
        job.enqueue()
    master = project.start("--coroutines", 10, "--burst")
    assert project.wait_for("loop")[0]["value"].startswith("uvloop" if policy else "asyncio")
    assert project.wait_for("child")[0]["value"] == 0
    project.open_gate()
    assert master.wait() == 0
    assert [job["error_class"] for job in project.stored("dead")] == ["SystemExit"]
    assert len(project.events("start")) == len(project.events("done")) == 1


@pytest.mark.parametrize(
    ("limit", "flags", "complaint"),
    [
        ("true", "--threads 1001", "--threads must be a whole number, 1 or more and at most 1000"),
        ("true", "--coroutines 0", "--coroutines must be a whole number, 1 or more and at most 10000"),
        ("ulimit -n 500", "--coroutines 1000", "need 1,065 open files in each worker, and the limit is 500"),
        ("ulimit -v 1000000", "--threads 1000", "threads for --threads 1000"),
    ],
)
def test_a_number_that_cannot_be_served_is_refused_at_boot(project, limit, flags, complaint):
    project.define()
    ended = project.run("sh", "-c", f"{limit}; exec {COMMAND} --burst --workers 1 {flags} jobs")
    assert ended.returncode and complaint in ended.stderr and "Traceback" not in ended.stderr
