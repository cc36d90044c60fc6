"""No worker reads another's answer from a subprocess or a pool that the app made before the fork."""

from _multiprocessing import SemLock
from pathlib import Path

import pytest

from harness.waiting import wait_for

KINDS = {"one at a time": (), "many": ("--threads", 2, "--coroutines", 2)}


def define(project, at_import, job):
    """The test's own import of the app starts nothing."""
    made, body = ("".join(f"    {line.strip()}\n" for line in part.splitlines()) for part in (at_import, job))
    return project.define(f"""
import gc, multiprocessing, subprocess
from concurrent.futures import ProcessPoolExecutor
from subprocess import PIPE

def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return repr(error)

if "REDIS_URL" in os.environ:
{made}
@app.job(timeout=10, retries=0)
def job(number):
{body}
""")


def warnings_in(master):
    return [line for line in master.log.splitlines() if "WARNING" in line and "--max-jobs" not in line]


@pytest.mark.parametrize(
    ("method", "is_used", "kind"),
    [("fork", False, "many"), ("fork", True, "one at a time"), ("forkserver", True, "one at a time")],
)
def test_each_worker_has_an_executor_of_its_own(project, method, is_used, kind):
    at_import = f"""
        class Own(ProcessPoolExecutor): __init__ = lambda self, *args: super().__init__(1, *args, os.chdir, ("/",))
        pool, closed = Own(multiprocessing.get_context({method!r})), ProcessPoolExecutor(1)
        closed.shutdown()
        if {is_used}: pool.submit(abs, 0).result()
        pipe = lambda: os.fstat(pool._result_queue._reader.fileno()).st_ino
        masters = pipe()
        gc.freeze()
    """
    job = """
        note("answers", [number, pool.submit(abs, -number).result(), pool.submit(os.getcwd).result()])
        note("shares", pipe() == masters)
        note("closed", attempt(closed.submit, abs, 0))
    """
    define(project, at_import, job).job.enqueue_many([(1,), (2,)])
    master = project.burst("--workers", 2, "--max-jobs", 1, *KINDS[kind])
    assert sorted(project.values("answers")) == [[1, 1, "/"], [2, 2, "/"]]
    assert project.values("shares") == [False, False]
    assert all("after shutdown" in each for each in project.values("closed"))
    assert warnings_in(master) == []


def test_no_child_leaves_the_semaphores_of_its_executor(project):
    at_import = 'pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))'
    job = "note('name', pool._result_queue._rlock._semlock.name)"
    define(project, at_import, job).job.enqueue_many([(1,), (2,), (3,)])
    master = project.start("--workers", 1, "--max-jobs", 2)
    wait_for(lambda: len(project.values("name")) == 3, "a second worker to run a job")
    name = project.values("name")[0]

    def is_removed():
        try:
            SemLock._rebuild(0, 1, 1, name)
        except FileNotFoundError:
            return True

    wait_for(is_removed, "the semaphore to be removed")
    assert master.stop() == 0
    assert "leaked semaphore" not in master.log


@pytest.mark.parametrize("flags", KINDS.values(), ids=KINDS)
def test_a_multiprocessing_pool_refuses_work_at_once(project, flags):
    at_import = """
        from multiprocessing.pool import ThreadPool
        pools = multiprocessing.get_context("fork").Pool(1), ThreadPool(1)
    """
    job = "note('errors', [attempt(each, abs, [1]) for pool in pools for each in (pool.apply, pool.map, pool.imap)])"
    define(project, at_import, job).job.enqueue(1)
    project.burst(*flags)
    (errors,) = project.values("errors")
    assert ["Make it in @app.on_worker_start" in each for each in errors] == [True] * 6


def test_every_worker_finds_the_pipes_of_a_helper_dead_and_the_master_keeps_them(project):
    at_import = """
        start = lambda command, **more: subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0, **more)
        helpers = [start(["cat"]), start("TOKEN=secret cat", shell=True)]
        app.before_fork(lambda: len(helpers) > 2 or helpers.append(start("cat")))
        ask = lambda each: [attempt(each.stdin.write, b"ping"), each.stdout.read(4).decode()]
        app.before_fork(lambda: note("in master", [ask(each) for each in helpers]))
        app.on_worker_start(lambda: helpers.append(start("cat")))
    """
    define(project, at_import, "note('answers', [ask(each) for each in helpers])").job.enqueue_many([(1,), (2,)])
    master = project.burst("--max-jobs", 1)
    dead, alive = ["BrokenPipeError(32, 'Broken pipe')", ""], [4, "ping"]
    assert project.values("answers") == [[dead, dead, dead, alive]] * 2
    assert project.values("in master")[-1] == [alive] * 3
    named = [line.split("A connection to the subprocess ")[1].split()[0] for line in warnings_in(master)]
    assert named == ["TOKEN", "cat", "cat"]
    assert "secret" not in master.log


def test_what_is_safe_to_share_still_works_with_no_warning(project):
    at_import = """
        shipper = subprocess.Popen(["cat"], stdin=PIPE, stdout=open(HERE / "shipped", "w"), stderr=PIPE, bufsize=0)
        finished = subprocess.Popen(["true"], stdout=PIPE)
        finished.wait()
        queue, (near, far), lock = multiprocessing.Queue(), multiprocessing.Pipe(False), multiprocessing.Lock()
    """
    job = """
        shipper.stdin.write(b"%d" % number)
        if number == 1: lock.acquire(), far.send("piped"), queue.put("queued"), queue.close(), queue.join_thread()
        if number == 2: note("shared", [lock.acquire(False), near.recv(), queue.get(), str(HERE)])
    """
    define(project, at_import, job).job.enqueue_many([(1,), (2,)])
    master = project.burst("--workers", 1, "--max-jobs", 1)
    ((*shared, folder),) = project.values("shared")
    assert shared == [False, "piped", "queued"]
    wait_for(lambda: Path(folder, "shipped").read_text() == "12", "both lines to be shipped")
    assert warnings_in(master) == []
