"""No run outlives its job: what a job starts behaves as in a plain program, and is gone before the job moves on."""

import contextlib
import signal

import psutil
import pytest

from harness.fleet import is_running
from harness.waiting import wait_for
from tests.support.probe import Probe

SPAWNING = """
import multiprocessing, subprocess, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

FORK = multiprocessing.get_context("fork")

def alive(pids):
    import psutil
    return [p for p in pids if psutil.pid_exists(p) and psutil.Process(p).status() != "zombie"]

def earlier(event):
    lines = (HERE / "events").read_text().splitlines() if (HERE / "events").exists() else []
    return [each["value"] for each in map(json.loads, lines) if each["event"] == event]

def start_every_kind():
    daemon = subprocess.run("setsid sleep 100 >/dev/null 2>&1 & echo $!", shell=True, capture_output=True, env={})
    forked = FORK.Process(target=lambda: (os.setsid(), time.sleep(100)))
    forked.start()
    plain, detached = (subprocess.Popen(["sleep", "100"], start_new_session=new) for new in (False, True))
    return [int(daemon.stdout), forked.pid, plain.pid, detached.pid]

@app.job
def spawns():
    if before := earlier("spawned"):
        return note("survivors", alive(before[0]))
    note("spawned", start_every_kind())
    wait_for_gate()
    if current_job().stopping:
        raise Requeue()
"""


def living(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [pid] if is_running(psutil.Process(pid)) else []
    return found


def test_a_jobs_forks_have_the_signals_of_a_plain_program(project):
    jobs = project.define(
        SPAWNING
        + """
@app.job
def pooled(n):
    with FORK.Pool(2) as pool:
        note("mapped", pool.map(abs, [-n]))

def interrupted(ready):
    try:
        ready.set()
        wait_for_gate()  # Not one long sleep: a signal that comes just before it is acted on only when it ends.
    except KeyboardInterrupt:
        os._exit(3)

@app.job
def terminates():
    for _ in range(20):
        child = FORK.Process(target=time.sleep, args=(60,))
        child.start()
        child.terminate()
        child.join()
        note("status", child.exitcode)
    ready = FORK.Event()
    child = FORK.Process(target=interrupted, args=(ready,))
    child.start()
    ready.wait()
    os.kill(child.pid, signal.SIGINT)
    child.join()
    note("status", child.exitcode)
    note("blocked", list(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
"""
    )
    jobs.pooled.enqueue_many((n,) for n in range(40))
    jobs.terminates.enqueue()
    project.burst(workers=2)
    assert sorted(project.values("mapped")) == [[n] for n in range(40)]
    assert project.values("status") == [-signal.SIGTERM] * 20 + [3]
    assert project.values("blocked") == [[]]


@pytest.mark.parametrize("flags", [("--max-jobs", 1), ()])
def test_a_cached_pool_lasts_as_long_as_its_worker_and_no_longer(project, flags):
    jobs = project.define(
        SPAWNING
        + """
cached = []

@app.job
def uses_pool():
    cached[:] = cached or [ProcessPoolExecutor(2, FORK)]
    cached[0].submit(abs, 1).result()
    note("pool", sorted(cached[0]._processes))
"""
    )
    jobs.uses_pool.enqueue_many([()] * 5)
    master = project.start(*flags)
    pools = {tuple(each["value"]) for each in project.wait_for("pool", 5)}
    assert len(pools) == (5 if flags else 1)
    assert master.stop() == 0
    assert living(pid for pool in pools for pid in pool) == []


@pytest.mark.parametrize("end", ["worker", "master", "master and keeper", "deadline", "requeue"])
@pytest.mark.long
def test_all_that_a_job_started_is_gone_before_it_runs_again(project, end):
    jobs = project.define(SPAWNING + "app.on_worker_stop(lambda: time.sleep(2))")
    first = project.start("--shutdown-timeout", 0 if end == "deadline" else 30)
    jobs.spawns.enqueue()
    [spawned] = project.wait_for("spawned")
    assert living(spawned["value"]) == spawned["value"]
    project.start().wait_until_idle()
    if end == "worker":
        psutil.Process(spawned["pid"]).kill()
    elif end.startswith("master"):
        first.signal(signal.SIGSTOP)
        if "keeper" in end:
            first.children("keeper")[0].kill()
        first.signal(signal.SIGKILL)
    else:
        first.signal(signal.SIGTERM)
        first.wait_for_log("Stopping")
        if end == "requeue":
            wait_for(lambda: "stopping" in " ".join(first.process.cmdline()))
            project.open_gate()
    assert project.wait_for("survivors")[0]["value"] == []


def test_a_killed_master_leaves_nothing_running_even_with_no_successor_and_after_its_keeper_was_replaced(project):
    jobs = project.define(SPAWNING)
    master = project.start()
    jobs.spawns.enqueue()
    [spawned] = project.wait_for("spawned")
    [keeper] = master.children("keeper")
    keeper.kill()
    [keeper] = wait_for(lambda: [each for each in master.children("keeper", "waiting") if each != keeper])
    master.signal(signal.SIGKILL)
    wait_for(lambda: not living([*spawned["value"], keeper.pid]), "them to die")


TICKING = """
def tick(n):
    while True:
        note("tick", n)
        time.sleep(0.01)

async def tick_in_task(n):
    while True:
        note("tick", n)
        await asyncio.sleep(0.01)

pools = {}
limited = app.job(timeout=0.3, retries=0, limits=[Concurrency(1)])

@app.on_worker_start
def open_pools():
    pools.update(threads=ThreadPoolExecutor(1), processes=ProcessPoolExecutor(1, FORK), forks=FORK.Pool(1))
    for name in ("threads", "processes"):
        pools[name].submit(abs, 1).result()

@limited
async def to_thread(n):
    await asyncio.to_thread(tick, n)

@limited
async def task(n):
    await asyncio.shield(asyncio.ensure_future(tick_in_task(n)))

@limited
def shell(n):
    line = json.dumps({"event": "tick", "value": n})
    subprocess.run(f"(while true; do echo '{line}' >> events; sleep 0.01; done); true", shell=True)

@limited
def thread(n):
    started = threading.Thread(target=tick, args=(n,), daemon=True)
    started.start()
    time.sleep(60)

@limited
def hooks_threads(n):
    pools["threads"].submit(tick, n).result()

@limited
def hooks_processes(n):
    pools["processes"].submit(tick, n).result()

@limited
def hooks_forks(n):
    pools["forks"].apply(tick, (n,))
"""


@pytest.mark.parametrize(
    "way", ["to_thread", "task", "shell", "thread", "hooks_threads", "hooks_processes", "hooks_forks"]
)
@pytest.mark.long
def test_a_run_that_timed_out_has_stopped_before_the_next_takes_its_permit(project, way):
    getattr(project.define(SPAWNING + TICKING), way).enqueue_many((n,) for n in range(3))
    master = project.burst(workers=2)
    ticks = project.values("tick")
    turns = [n for at, n in enumerate(ticks) if not at or ticks[at - 1] != n]
    assert sorted(turns) == [0, 1, 2]
    assert [(job["error_class"], job.get("crashes")) for job in project.stored("dead")] == [("JobTimeout", None)] * 3
    assert "its worker is replaced" in master.log and "Starting another" not in master.log
    assert project.leftovers() == []


def test_a_timeout_that_leaves_nothing_keeps_the_worker_with_its_pools_and_its_libraries_threads(project):
    jobs = project.define(
        SPAWNING
        + TICKING
        + """
@app.job
async def look():
    await asyncio.to_thread(abs, 1)
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    note("pids", [os.getpid(), pools["processes"].submit(os.getpid).result(), pools["forks"].apply(os.getpid)])
    time.sleep(0.1)

@limited
def sleeps():
    time.sleep(60)
"""
    )
    for job in (jobs.look, jobs.sleeps, jobs.look):
        job.enqueue()
    project.burst()
    before, after = project.values("pids")
    assert before == after
    assert living(before) == []
    assert [job["error_class"] for job in project.stored("dead")] == ["JobTimeout"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_idle_pools_and_sentrys_sender_outlast_a_timeout_though_they_started_after_the_hooks(project, method):
    jobs = project.define(
        SPAWNING
        + f"""
from sentry_sdk.worker import BackgroundWorker

pools, context = [], multiprocessing.get_context("{method}")

@app.on_worker_start
def open_pools():
    pools.extend([ProcessPoolExecutor(1, context), context.Pool(1, maxtasksperchild=1)])

@app.job
def look():
    pools[1].apply(abs, (1,))
    note("pids", [os.getpid(), pools[0].submit(os.getpid).result()])

@app.job(timeout=0.5, retries=0)
def sleeps():
    BackgroundWorker().start()
    time.sleep(60)
"""
    )
    for job in (jobs.look, jobs.sleeps, jobs.look):
        job.enqueue()
    project.burst()
    before, after = project.values("pids")
    assert before == after and living(before) == []
    assert [job["error_message"] for job in project.stored("dead")] == ["the job ran past its timeout"]


def test_a_bare_fork_ends_as_a_plain_program_does(project):
    jobs = project.define("""
        @app.job
        def forks(ending):
            if not (pid := os.fork()):
                return eval(ending)
            note("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """)
    jobs.forks.enqueue_many([("1 / 0",), ("sys.exit('its words')",), ("sys.exit(7)",), ("print('half', end='')",)])
    log = project.burst().log
    assert project.values("status") == [1, 1, 7, 0]
    assert "ZeroDivisionError" in log and "its words" in log and "half" in log


def test_a_job_that_catches_its_timeout_and_returns_has_succeeded_though_its_thread_is_stopped(project):
    jobs = project.define(
        SPAWNING
        + TICKING
        + """
@app.job(timeout=0.2, result_ttl=60, limits=[Concurrency(1)])
async def copes(n):
    try:
        await asyncio.to_thread(tick, n)
    except JobTimeout:
        return n
"""
    )
    handles = [jobs.copes.enqueue(n) for n in range(2)]
    project.burst(workers=2)
    assert [handle.result(0) for handle in handles] == [0, 1]
    ticks = project.values("tick")
    assert ticks in (sorted(ticks), sorted(ticks, reverse=True))


def test_a_timeout_inside_sync_to_async_is_recorded_as_one(project):
    jobs = project.define("""
        from asgiref.sync import sync_to_async

        @app.job(timeout=0.1, retries=0)
        async def bridged(seconds):
            await sync_to_async(time.sleep)(seconds)
    """)
    jobs.bridged.enqueue_many([(0.3,), (60,)])
    project.burst()
    assert [job["error_class"] for job in project.stored("dead")] == ["JobTimeout"] * 2


def test_a_stop_hook_that_hangs_is_killed_and_its_worker_is_not_counted_as_ready(project):
    jobs = project.define("app.on_worker_stop(lambda: note('hook') or time.sleep(600))")
    probe = Probe()
    master = project.start("--max-jobs", 1, "--shutdown-timeout", 0, *probe.flags)
    jobs.quick.enqueue_many([(1,), (2,)])
    project.wait_for("hook")
    probe.wait_for("/readyz", 503, "no worker can fetch")
    project.wait_for("done", 2)
    assert "on_worker_stop hooks have run for 5 s" in master.log
    assert master.stop() == 0
    assert project.values("done") == [1, 2]


def test_workers_that_all_wait_for_results_are_warned_of_but_not_while_one_is_free(project):
    jobs = project.define("""
        @app.job(result_ttl=60)
        def child(): ...

        @app.job
        def parent(queue, seconds):
            note("start")
            wait_for_gate()
            try:
                child.using(queue=queue).enqueue().result(seconds)
            except ResultTimeout:
                note("gave up")
    """)
    master = project.start("--queues", "default", workers=2).wait_until_idle(2)
    project.open_gate()
    jobs.parent.enqueue("unserved", 2.5)
    project.wait_for("gave up")
    assert "deadlock" not in master.log
    (project.folder / "gate-open").unlink()
    jobs.parent.enqueue_many([("default", None)] * 2)
    project.wait_for("start", 3)
    project.open_gate()
    master.wait_for_log("this is a deadlock")
    [line, *_] = [line for line in master.log.splitlines() if "deadlock" in line]
    assert "jobs.parent" in line and "jobs.child" in line and "workers of its own" in line


def test_a_timeout_interrupts_os_system_and_its_command_is_killed(project):
    jobs = project.define("""
        @app.job(timeout=0.3, retries=0)
        def calls():
            try:
                os.system('''echo '{"event": "shell", "value": '$$'}' >> events; sleep 100''')
            except JobTimeout:
                note("interrupted")
                raise
    """)
    jobs.calls.enqueue()
    project.start()
    assert project.wait_for_stored("dead", 1)[0]["error_class"] == "JobTimeout"
    [shell] = project.values("shell")
    assert project.events("interrupted") and living([shell]) == []
