"""An interrupted run's processes are killed at once, however it started them, and its neighbours' are not."""

import pytest

from harness.waiting import wait_for
from tests.concurrency.test_timeouts import dead, on_the_loop, on_threads
from tests.guarantees.test_leftovers import living

# Each way starts a shell, which leaves an orphan in a session of its own, and waits for a child until the gate opens.
WAYS = """
import multiprocessing, subprocess
from concurrent.futures import ProcessPoolExecutor
from os import system

SCRIPT = '''
orphan=$(setsid sleep 100 >/dev/null 2>&1 & echo $!)
(while [ ! -e gate-open ]; do sleep 0.02; done) &
echo '{"event": "%s", "value": ['$$, $!, $orphan']}' >> events
wait
'''

def shell(name):
    return subprocess.run(SCRIPT % name, shell=True, env={"PATH": os.environ["PATH"]}).returncode

def os_system(name):
    return system(SCRIPT % name)

def posix_spawn(name):
    return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", SCRIPT % name], os.environ), 0)[1]

def exit_as_shell(name):
    os._exit(bool(os_system(name)))  # On Python 3.11, a fork of a pool's thread that returns exits with 1.

def process(method, name):
    child = multiprocessing.get_context(method).Process(target=exit_as_shell, args=(name,))
    child.start()
    child.join()
    return child.exitcode

fork, spawn, forkserver = (functools.partial(process, method) for method in ("fork", "spawn", "forkserver"))

def executor(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(shell, name).result()

async def on_loop(name):
    return await (await asyncio.create_subprocess_shell(SCRIPT % name)).wait()

@either(retries=0, result_ttl=60)
async def runs(way, name):
    way = globals()[way]
    if KIND == "coroutines":
        status = await (way(name) if way is on_loop else asyncio.to_thread(way, name))
    else:
        status = asyncio.run(way(name)) if way is on_loop else way(name)
    note("went on", [name, status])
"""


def interrupt_one_of_three(project, jobs, kind, way, **options):
    """The one to be cancelled starts first, so that a fork server is its."""
    master = project.start(f"--{kind}", 5, **options)
    late = jobs.runs.enqueue(way, "late")
    project.wait_for("late")
    jobs.runs.enqueue_many([(way, "neighbour")] * 2)
    project.wait_for("neighbour", 2)
    [own], others = project.values("late"), [pid for each in project.values("neighbour") for pid in each]
    assert living(own) == own
    late.cancel(running=True)
    wait_for(lambda: len(project.working()) == 2, "the job to end", timeout=4)
    assert (living(own), living(others)) == ([], others)
    project.open_gate()
    wait_for(lambda: project.values("went on").count(["neighbour", 0]) == 2, "the neighbours to finish")
    assert master.stop() == 0
    assert "runs on past" not in master.log


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *(("threads", way) for way in ("shell", "os_system", "fork")),
        ("coroutines", "on_loop"),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in [
                *(("threads", way) for way in ("posix_spawn", "forkserver", "spawn", "executor", "on_loop")),
                *(("coroutines", way) for way in ("shell", "os_system", "fork", "executor")),
            ]
        ),
    ],
)
def test_a_cancelled_jobs_processes_are_killed_and_its_neighbours_are_not(project, define, kind, way):
    interrupt_one_of_three(project, define(WAYS), kind, way)
    if way in ("shell", "os_system") or (kind == "threads" and way in ("fork", "spawn", "forkserver")):
        assert [name for name, _ in project.values("went on")] == ["neighbour"] * 2


@on_the_loop
def test_so_are_those_that_uvloop_starts(project, define, kind):
    with_uvloop = (
        'import uvloop\nif "forkfetch" in sys.argv[0]: asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())'
    )
    interrupt_one_of_three(project, define(WAYS + with_uvloop), kind, "on_loop")


@on_the_loop
def test_a_command_that_starts_while_uvloop_is_forking_does_not_block_the_loop(project, define):
    jobs = define("""
        forking = threading.Event()

        @app.job
        def neighbour():
            note("start")
            forking.wait()
            os.system("sleep 100")

        @app.job(result_ttl=60)
        async def starts():
            os.register_at_fork(before=lambda: (forking.set(), time.sleep(0.3)))
            return await (await asyncio.create_subprocess_exec("true")).wait()
    """)
    jobs.neighbour.enqueue()
    project.start("--coroutines", 5, "--loop", "uvloop", "--shutdown-timeout", 0)
    project.wait_for("start")
    assert jobs.starts.enqueue().result(5) == 0


@on_threads
def test_a_job_whose_process_was_killed_has_timed_out_unless_it_was_told_and_coped(project, define):
    jobs = define("""
        import multiprocessing, subprocess
        from concurrent.futures import ProcessPoolExecutor
        late = functools.partial(app.job, timeout=0.5, retries=1, retry_on=JobTimeout, backoff=lambda *_: 600)

        @late()
        def reads():
            return subprocess.Popen(["sleep", "100"], stdout=subprocess.PIPE).stdout.read()

        @late()
        def breaks():
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")).submit(time.sleep, 100).result()

        @late(result_ttl=60)
        def copes():
            try:
                subprocess.run(["sleep", "100"])
            except JobTimeout:
                return subprocess.run("sleep 0.3; echo cleaned up", shell=True, capture_output=True, text=True).stdout
    """)
    coping = [job.enqueue() for job in (jobs.reads, jobs.breaks, jobs.copes)][-1]
    project.start("--threads", 5)
    assert coping.result(10) == "cleaned up\n"
    failures = sorted((job["class"], job["error_class"]) for job in project.wait_for_stored("retry", 2, timeout=4))
    assert failures == [("jobs.breaks", "JobTimeout"), ("jobs.reads", "JobTimeout")]


@on_the_loop
def test_an_async_job_that_waits_for_its_process_after_its_timeout_has_it_killed(project, define):
    jobs = define("""
        @app.job(timeout=0.1, retries=0)
        async def waits_on():
            process = await asyncio.create_subprocess_exec("sleep", "100")
            try:
                await process.wait()
            finally:
                note("status", await process.wait())
    """)
    jobs.waits_on.enqueue()
    project.start("--coroutines", 5)
    assert dead(project) == [("jobs.waits_on", "JobTimeout")]
    assert project.values("status") == [-9]


@on_threads
def test_the_worker_is_replaced_only_for_a_killed_process_that_the_app_may_have_kept(project, define):
    jobs = define("""
        import subprocess

        @app.job(timeout=0.3, retries=0)
        def runs(code):
            note("worker", os.getpid())
            exec(code)
    """)
    waited = ["os.system('sleep 100 | cat')", "subprocess.run('sleep 100; true', shell=True, capture_output=True)"]
    kept = [
        "subprocess.Popen(['sleep', '100']); os.system('sleep 100')",
        "os.system('sleep 100 &'); os.system('sleep 100')",
        "threading.Thread(target=subprocess.Popen(['sleep', '100']).wait, daemon=True).start(); os.system('sleep 100')",
    ]
    project.start("--threads", 5)
    for count, code in enumerate([*waited, *kept, waited[0]], 1):
        jobs.runs.enqueue(code)
        assert dead(project, count) == [("jobs.runs", "JobTimeout")] * count
    workers = project.values("worker")
    assert len(set(workers[:3])) == 1 and len(set(workers[2:])) == 4


@on_the_loop
def test_nor_is_it_for_a_process_that_an_async_job_was_awaiting(project, define):
    jobs = define("""
        @app.job(timeout=0.2, retries=0)
        async def awaits(way):
            note("worker", os.getpid())
            process = await asyncio.create_subprocess_shell("sleep 100; true", stdout=asyncio.subprocess.PIPE)
            await getattr(process, way)()
    """)
    project.start("--coroutines", 5)
    for count, way in enumerate(["wait", "communicate", "wait"], 1):
        jobs.awaits.enqueue(way)
        assert dead(project, count) == [("jobs.awaits", "JobTimeout")] * count
    assert len(set(project.values("worker"))) == 1


POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
FORK, pools = multiprocessing.get_context("fork"), []

def work(name):
    note(name, os.getpid())
    wait_for_gate()
"""


@on_threads
@pytest.mark.parametrize("made_by", ["its hook", "the job", "another library"])
def test_a_pool_that_jobs_share_is_spared(project, define, made_by):
    jobs = define(
        POOLS
        + f"""
class LikeJoblibs(ProcessPoolExecutor):
    __init__, submit = ProcessPoolExecutor.__init__, ProcessPoolExecutor.submit  # From before they are wrapped.

def make():
    pools[:] = pools or [{"LikeJoblibs" if made_by == "another library" else "ProcessPoolExecutor"}(2, FORK)]

if {made_by == "its hook"}:
    app.on_worker_start(make)

@app.job(retries=0, result_ttl=60)
def uses(name):
    import subprocess
    make()
    future = pools[0].submit(work, name)
    if name == "late":
        try:
            subprocess.run(["sleep", "100"])
        finally:
            note("killed")
    note("done", future.result())
"""
    )
    project.start("--threads", 5)
    late = jobs.uses.enqueue("late")
    project.wait_for("late")
    if made_by != "its hook":
        jobs.uses.enqueue("neighbour")
        project.wait_for("neighbour")
    else:
        jobs.held.enqueue()
        project.wait_for("start")
    late.cancel(running=True)
    project.wait_for("killed")
    pids = project.values("late") + project.values("neighbour")
    assert living(pids) == pids
    project.open_gate()
    project.wait_for("done")


@on_threads
def test_a_jobs_own_pool_is_not_refilled(project, define):
    jobs = define(
        POOLS
        + """
@app.job(timeout=0.5, retries=0)
def maps():
    pool = FORK.Pool(1)
    pool.map_async(work, ["working"] * 5, 1)
    wait_for_gate("end")
"""
    )
    jobs.maps.enqueue()
    project.start("--threads", 5)
    pid = project.wait_for("working")[0]["value"]
    wait_for(lambda: not living([pid]), "the kill", timeout=4)
    project.open_gate("end")
    assert dead(project) == [("jobs.maps", "JobTimeout")]
    assert project.values("working") == [pid]


@pytest.mark.long
@on_threads
def test_what_a_job_starts_after_its_timeout_has_five_seconds(project, define):
    jobs = define("""
        import subprocess

        @app.job(timeout=0.1, retries=0)
        def goes_on():
            while not current_job().stopping:
                time.sleep(0.01)
            time.sleep(0.2)
            note("pid", (process := subprocess.Popen(["sleep", "100"])).pid)
            process.wait()
    """)
    jobs.held.enqueue()
    jobs.goes_on.enqueue()
    project.start("--threads", 5, "--shutdown-timeout", 100)
    assert dead(project) == [("jobs.goes_on", "JobTimeout")]
    assert living(project.values("pid")) == [] and len(project.events("start")) == 1


@on_threads
def test_os_system_answers_as_in_a_plain_program(project, define):
    jobs = define("""
        @app.job
        def calls():
            os.putenv("STATUS", "7")
            note("statuses", [os.system(each) for each in ("true", b"exit $STATUS", "kill -9 $$", Path("/bin/false"))])
    """)
    jobs.calls.enqueue()
    project.burst("--threads", 2)
    assert project.values("statuses") == [[0, 7 << 8, 9, 1 << 8]]
