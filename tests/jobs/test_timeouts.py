"""A timeout is raised in the job, and then enforced by a kill."""

import sys

import psutil
import pytest

from forkfetch.admin import Admin
from harness.fleet import is_running
from harness.waiting import wait_for


def errors(project, key="dead"):
    return [(job["class"], job["error_class"]) for job in project.stored(key)]


def test_a_timeout_is_raised_in_the_job_and_is_a_failure_that_the_worker_survives(project):
    jobs = project.define("""
        @app.on_error
        def slow_report(job, error):
            time.sleep(0.4)
            note("reported", isinstance(error, JobTimeout))

        @app.job(timeout=0.2)
        def sleeps():
            started = time.monotonic()
            try:
                time.sleep(60)
            except Exception:
                note("swallowed")
            finally:
                note("cleaned up", time.monotonic() - started)

        @app.job(timeout=0.2, retries=0, result_ttl=60)
        def spins():
            while True:
                pass
    """)
    for job in (jobs.sleeps, jobs.spins, jobs.quick):
        job.enqueue()
    project.burst()
    assert errors(project, "retry") == [("jobs.sleeps", "JobTimeout")]
    assert errors(project) == [("jobs.spins", "JobTimeout")]
    assert [event["event"] for event in project.events()] == ["cleaned up", "reported", "reported", "done"]
    assert 0.1 < project.values("cleaned up")[0] < 5
    assert project.values("reported") == [True, True]
    assert len({event["pid"] for event in project.events()}) == 1


def test_the_flag_covers_only_jobs_that_say_nothing(project):
    jobs = project.define("""
        def nap():
            time.sleep(1)
            note("done", current_job().name)

        app.job(nap, name="omitted")
        app.job(nap, name="unlimited", timeout=None)
        app.job(nap, name="longer", timeout=60)
    """)
    for name in ("omitted", "unlimited", "longer"):
        jobs.app.enqueue(name)
    project.burst("--timeout", 0.2, workers=3)
    assert sorted(project.values("done")) == ["longer", "unlimited"]
    assert errors(project, "retry") == [("omitted", "JobTimeout")]


def test_a_job_that_cannot_or_will_not_stop_is_killed_and_that_is_a_failure_not_a_crash(project):
    jobs = project.define("""
        import subprocess

        app.on_error(lambda job, error: note("error", [job.name, type(error).__name__]))

        @app.job(timeout=2, backoff=lambda attempt, error: 600)
        def holds_the_gil():
            note("start", subprocess.Popen(["sleep", "100"]).pid)
            libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
            libc.pthread_mutex_init(mutex, None)
            libc.pthread_mutex_lock(mutex)
            libc.pthread_mutex_lock(mutex)  # No signal ends this wait.

        @app.job(retries=0)
        def refuses():
            while True:
                try:
                    time.sleep(60)
                except JobTimeout:
                    note("refused")
    """)
    jobs.holds_the_gil.enqueue()
    jobs.refuses.enqueue()
    master = project.start("--timeout", 0.5, workers=2)
    [start] = project.wait_for("start")
    subprocess = psutil.Process(start["value"])
    reports = project.wait_for("error", 2)
    assert sorted(project.values("error")) == [["jobs.holds_the_gil", "JobTimeout"], ["jobs.refuses", "JobTimeout"]]
    assert max(report["time"] for report in reports) - start["time"] > 5
    [retrying], [dead] = project.stored("retry"), project.stored("dead")
    assert (retrying["class"], retrying["retry_count"], dead["class"]) == ("jobs.holds_the_gil", 0, "jobs.refuses")
    assert not {"crashes", "killed_for_timeout"} & {*retrying, *dead}
    assert len(project.events("start")) == len(project.events("refused")) == 1
    wait_for(lambda: not is_running(subprocess), "the job's subprocess to die")
    with Admin(project.url) as admin:
        total = wait_for(lambda: (total := admin.stats("1h").total).runs >= 2 and total)
    assert (total.runs, total.failures, total.seconds) == (2, 2, 2 + 0.5)
    jobs.quick.enqueue()
    project.wait_for("done")
    assert master.stop() == 0


def test_an_error_hook_that_hangs_cannot_hold_or_replay_the_job(project):
    jobs = project.define("""
        @app.on_error
        def hangs(job, error):
            note("hook")
            time.sleep(600)

        @app.job(retries=0)
        def fails():
            raise ValueError
    """)
    jobs.fails.enqueue()
    jobs.quick.enqueue()
    project.start("--timeout", 1)
    project.wait_for("hook")
    assert errors(project) == [("jobs.fails", "ValueError")]
    project.wait_for("done")
    assert len(project.events("hook")) == 1


@pytest.mark.single_server
def test_a_timeout_inside_the_jobs_own_redis_call_leaves_no_reply_to_be_misread(project):
    jobs = project.define("""
        import redis

        theirs = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://unused"))

        @app.job(result_ttl=60, queue="unserved")
        def awaited(): ...

        @app.job(timeout=0.5, retries=0)
        def blocked(jid):
            app.handle(jid).result() if jid else theirs.blpop("list")

        @app.job
        def afterwards(jid):
            theirs.rpush("list", "for the abandoned call")
            note("replies", [theirs.echo("mine").decode(), app.handle(jid).cancel(), app.handle(jid).status()])
    """)
    jid = jobs.awaited.enqueue().jid
    jobs.blocked.enqueue_many([(None,), (jid,)])
    jobs.afterwards.enqueue(jid)
    project.burst("--queues", "default")
    assert errors(project) == [("jobs.blocked", "JobTimeout")] * 2
    assert project.values("replies") == [["mine", True, "cancelled"]]


def test_a_timeout_that_fires_as_a_job_returns_never_hits_the_next(project):
    jobs = project.define("""
        @app.job(timeout=0.005, retries=0)
        def close_call(seconds):
            time.sleep(seconds)

        @app.job(timeout=0.005, retries=0)
        async def awaited(seconds):
            await asyncio.sleep(seconds)

        @app.job(timeout=60)
        async def innocent():
            await asyncio.sleep(0.002)
            note("done")
    """)
    for n in range(200):  # The master looks every 20 ms, so these end on both sides of its signal.
        (jobs.close_call if n % 2 else jobs.awaited).enqueue(0.004 + n % 25 / 1000)
        jobs.innocent.enqueue()
    project.burst()
    assert set(errors(project)) == {("jobs.close_call", "JobTimeout"), ("jobs.awaited", "JobTimeout")}
    assert len(project.events("done")) == 200
    assert len({event["pid"] for event in project.events()}) == 1
    assert project.redis.get("stat:processed") == b"400"


def test_a_timeout_never_lands_in_the_code_that_schedules_tasks(project):
    jobs = project.define("""
        @app.job(timeout=0.001, retries=0)
        async def yields():
            while True:
                await asyncio.sleep(0)

        @app.job(timeout=0.001, retries=0)
        async def blocks_inside_asyncio():
            import socket
            silent, _ = socket.socketpair()
            await asyncio.get_running_loop().sock_recv(silent, 1)
    """)
    jobs.quick.enqueue(0)
    jobs.yields.enqueue_many([()] * 40)
    jobs.blocks_inside_asyncio.enqueue()
    jobs.quick.enqueue(1)
    project.burst()
    assert (
        sorted(errors(project)) == [("jobs.blocks_inside_asyncio", "JobTimeout")] + [("jobs.yields", "JobTimeout")] * 40
    )
    assert len({event["pid"] for event in project.events()}) == 1


def test_an_async_job_gets_its_timeout_where_it_waits_and_asyncio_cleans_up(project):
    jobs = project.define("""
        async def child():
            try:
                await asyncio.sleep(60)
            finally:
                note("child ended")

        async def grouped():
            async with asyncio.TaskGroup() as group:
                group.create_task(child())

        async def blocking():
            time.sleep(60)

        WAYS = {"gather": lambda: asyncio.gather(child()), "wait_for": lambda: asyncio.wait_for(child(), 60)}
        WAYS |= {"blocking": blocking, "group": grouped}

        @app.job(timeout=0.3, retries=0)
        async def waits(way):
            try:
                await WAYS[way]()
            except JobTimeout:
                await asyncio.sleep(0.01)
                note("caught", way)
                raise

        @app.job
        async def count_tasks():
            note("tasks", len(asyncio.all_tasks()))
    """)
    ways = ["gather", "wait_for", "blocking", "group"][: 4 if sys.version_info >= (3, 11) else 3]
    jobs.waits.enqueue_many((way,) for way in ways)
    jobs.count_tasks.enqueue()
    project.burst()
    assert project.values("caught") == ways
    assert len(project.events("child ended")) == len(ways) - 1
    assert project.values("tasks") == [1]
    assert errors(project) == [("jobs.waits", "JobTimeout")] * len(ways)
