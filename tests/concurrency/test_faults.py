"""One job among many goes wrong, or Redis does. The others finish, and none of them is blamed."""

import json
import signal
import time

import psutil
import pytest

from harness.fleet import is_running, send
from harness.proxy import Proxy
from harness.waiting import wait_for

FAULTS = """
    import contextlib, psutil, socket

    def eat_memory():
        kept = []
        while len(kept) < 20:
            kept.append(b"x" * 10_000_000)
        os.kill(os.getpid(), signal.SIGKILL)  # As the kernel would.

    def kill_the_tree():
        master = psutil.Process().parent()
        master.suspend()
        for process in (*master.children(recursive=True), master):
            if process.pid != os.getpid():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        os.kill(os.getpid(), signal.SIGKILL)

    def spin():
        while True:
            pass

    def read_for_ever():
        ours, theirs = socket.socketpair()
        ours.recv(1)

    FAULTS = {
        "segfaults": lambda: ctypes.string_at(0),
        "aborts": os.abort,
        "exits": lambda: os._exit(3),
        "eats memory": eat_memory,
        "kills the tree": kill_the_tree,
        "blocks in Python": spin,
        "blocks in C": lambda: ctypes.CDLL(None).system(b"sleep 100"),
        "reads for ever": read_for_ever,
    }

    @either(timeout=3, retries=0)
    async def faulty(fault):
        await gate("fault")
        await pause(0.3)
        note("fault")
        while fault == "swallows its cancellation":
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(100)
        FAULTS[fault]()

    @either(retries=0)
    async def neighbour(number):
        note("start", number)
        await gate("fault")
        await pause(1)
        note("done", number)
"""
CRASHES = ["segfaults", "exits", "eats memory", "kills the tree"]
TOO_SLOW_FOR_CI = (pytest.mark.alone, pytest.mark.huge)
AMONG_500 = [
    *(("coroutines", fault) for fault in CRASHES),
    *(pytest.param("threads", fault, marks=TOO_SLOW_FOR_CI) for fault in CRASHES),
    *(("coroutines", fault) for fault in ("blocks in Python", "blocks in C", "swallows its cancellation")),
    ("threads", "reads for ever"),
]


@pytest.mark.long
@pytest.mark.parametrize(("kind", "fault"), AMONG_500)
def test_among_500_jobs_the_faulty_one_alone_fails_and_the_rest_finish_within_a_minute(project, define, kind, fault):
    jobs = define(FAULTS)
    jobs.neighbour.enqueue_many((number,) for number in range(499))
    project.start(f"--{kind}", 500)
    project.wait_for("start", 499)
    handle, started = jobs.faulty.enqueue(fault), time.monotonic()
    wait_for(lambda: len(project.working()) == 500)
    project.open_gate("fault")

    def has_ended():
        if project.masters[-1].popen.poll() is not None:
            project.start(f"--{kind}", 500)
        return len(set(project.values("done"))) == 499 and project.redis.zcard("dead")

    wait_for(has_ended, "all the jobs to end", timeout=60)
    print(f"{kind}, {fault}: {time.monotonic() - started:.1f} s, {len(project.events('fault'))} runs")
    assert project.masters[-1].stop() == 0
    error = "WorkerCrashed" if fault in CRASHES else "JobTimeout"
    assert [(job["jid"], job["error_class"]) for job in project.stored("dead")] == [(handle.jid, error)]
    assert (project.stored("retry"), project.stored("schedule"), project.queued()) == ([], [], [])
    assert project.leftovers() == []
    if fault in ("segfaults", "exits"):
        assert project.masters[0].log.count(f"caused by faulty jid={handle.jid}") == 2
    if fault.startswith("blocks"):
        assert f"faulty jid={handle.jid} has blocked the event loop" in project.masters[0].log


@pytest.mark.parametrize("fault", ["segfaults", "aborts", "exits"])
def test_a_crash_whose_cause_is_known_counts_against_that_job_alone(project, define, kind, fault):
    jobs = define(FAULTS)
    jobs.waits.enqueue_many([()] * 3)
    handle = jobs.faulty.enqueue(fault)
    project.open_gate("fault")
    master = project.start(f"--{kind}", 10, "--max-crashes", 1)
    assert [job["jid"] for job in project.wait_for_stored("dead")] == [handle.jid]
    project.wait_for("start", 6)
    assert [job.get("crashes") for job in project.working()] == [None] * 3
    assert f"caused by faulty jid={handle.jid}" in master.log


def test_a_kill_buries_nobody_and_the_suspects_then_run_alone(project, define, kind):
    jobs = define()
    jobs.waits.enqueue_many([()] * 3)
    master = project.start(f"--{kind}", 10, "--max-crashes", 1)
    project.wait_for("start", 3)
    send(master.children("worker")[0], signal.SIGKILL)
    project.wait_for("start", 4)
    jobs.waits.enqueue("fresh")
    *_, suspect, fresh = project.wait_for("start", 5)
    assert fresh["value"] == "fresh" and suspect["pid"] != fresh["pid"]
    project.open_gate()
    project.wait_for("done", 4)
    assert master.stop() == 0
    assert (len(project.events("done")), project.stored("dead"), project.leftovers()) == (4, [], [])


@pytest.mark.long
@pytest.mark.parametrize("kind", ["threads"])
def test_a_burst_waits_for_the_jobs_that_a_crash_has_put_off(project, define):
    jobs = define(FAULTS)
    jobs.neighbour.enqueue_many((number,) for number in range(3))
    jobs.faulty.enqueue("eats memory")
    project.open_gate("fault")
    project.burst("--threads", 10)
    assert (set(project.values("done")), len(project.stored("dead"))) == ({0, 1, 2}, 1)


@pytest.mark.parametrize("kind", ["coroutines"])
@pytest.mark.single_server
def test_the_master_acknowledges_what_a_dead_worker_had_finished_and_spares_its_twin(project, define, server):
    jobs = define("""
        first = []

        @app.job(name="twin")
        async def twin():
            first.append(None)
            await ahold(gate="open" if len(first) == 1 else "never")

        @app.job(result_ttl=60)
        async def answers():
            await ahold()
            return 42
    """)
    project.redis.lpush("queue:default", *[json.dumps({"class": "twin", "args": [], "jid": "a"})] * 2)
    handle = jobs.answers.enqueue()
    with Proxy(server.port) as proxy:
        master = project.start("--coroutines", 10, "--redis-url", proxy.url, ttl=20)
        project.wait_for("start", 3)
        proxy.silence()
        project.open_gate()
        project.wait_for("done", 2)
        wait_for(lambda: master.children("worker", "waiting for Redis"))
        master.signal(signal.SIGTSTP)
        send(master.children("worker")[0], signal.SIGKILL)
        proxy.cut()
        proxy.restore()
        assert handle.result(20) == 42
        wait_for(lambda: not project.working())
    assert [job["class"] for job in project.queued()] == ["twin"]


@pytest.mark.parametrize("kind", ["coroutines"])
def test_a_worker_that_hears_of_its_masters_death_first_cancels_no_job(project, define):
    jobs = define("""
        @app.job
        async def outlives_its_master():
            ctypes.CDLL(None).prctl(1, 0)  # The kernel's kill may come a moment after the channel closes.
            try:
                await ahold()
            finally:
                note("cancelled")
    """)
    jobs.outlives_its_master.enqueue()
    master = project.start("--coroutines", 5)
    worker = psutil.Process(project.wait_for("start")[0]["pid"])
    [keeper] = master.children("keeper")
    send(keeper, signal.SIGSTOP)
    master.signal(signal.SIGKILL)
    wait_for(lambda: not is_running(worker))
    send(keeper, signal.SIGCONT)
    assert (project.events("cancelled"), len(project.working())) == ([], 1)


@pytest.mark.single_server
def test_cutting_the_connection_restarts_none_of_500(project, define, kind, server):
    jobs = define()
    jobs.waits.enqueue_many((number,) for number in range(500))
    with Proxy(server.port) as proxy:
        master = project.start(f"--{kind}", 501, "--redis-url", proxy.url)
        project.wait_for("start", 500)
        proxy.cut()
        lost = proxy.set_trap("lost reply", b'"settled"')
        jobs.quick.enqueue(500)
        project.wait_for("done")
        assert lost.sprung.wait(30)
        project.open_gate()
        project.wait_for("done", 501)
        assert master.stop() == 0
    assert sorted(project.values("start")) == list(range(500))
    assert (project.queued(), project.leftovers()) == ([], [])


def test_a_session_that_redis_forgets_is_resumed_with_its_runs_and_their_permits(project, define, kind):
    jobs = define("""
        @either(limits=[Concurrency(2)])
        async def limited(number):
            note("start", number)
            await gate()
    """)
    jobs.limited.enqueue_many([(1,), (2,)])
    master = project.start(f"--{kind}", 10)
    project.wait_for("start", 2)
    [working], [sessions] = project.redis.keys("forkfetch:working:*"), project.redis.keys("forkfetch:sessions:*")
    # As after a failover: Redis is at an earlier exchange, and has a job whose acknowledgement it has forgotten.
    project.redis.lpush(working, json.dumps({"class": "jobs.quick", "args": ["again"], "jid": "a"}))
    project.redis.hset(sessions, project.redis.hkeys(sessions)[0], "0 0 ")
    jobs.limited.enqueue(3)
    assert project.wait_for("done")[0]["value"] == "again"
    wait_for(lambda: project.redis.keys("forkfetch:waiting:*"))
    assert sorted(project.values("start")) == [1, 2]
    project.open_gate()
    project.wait_for("start", 3)
    assert master.stop() == 0
    assert (len(project.events("start")), project.leftovers()) == (3, [])


@pytest.mark.parametrize("ending", ["a stop", "their deaths"])
def test_the_jobs_of_several_workers_go_back_in_the_order_that_they_were_fetched(project, define, kind, ending):
    jobs = define()
    master = project.start(f"--{kind}", 20, "--shutdown-timeout", 0.1, workers=3).wait_until_idle(3)
    for number in range(24):
        jobs.waits.enqueue(number)
        project.wait_for("start", number + 1)
    assert len({event["pid"] for event in project.events("start")}) > 1
    if ending == "their deaths":
        project.redis.sadd("forkfetch:paused", "default")
        workers = master.children("worker")
        master.signal(signal.SIGSTOP)
        for worker in workers:
            worker.kill()
        wait_for(lambda: not any(map(is_running, workers)))
        master.signal(signal.SIGCONT)
        wait_for(lambda: len(project.queued()) == 24)
    assert master.stop() == 0
    assert [job["args"] for job in project.queued()] == [[number] for number in range(24)]
