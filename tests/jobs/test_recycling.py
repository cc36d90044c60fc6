"""--max-jobs, --max-memory and --no-preload."""

import itertools

LEAKY = """
leaked = []

@app.job
def leak(value, megabytes=20):
    leaked.append(b"x" * megabytes * 1024 * 1024)
    note("done", value)
"""


def jobs_per_worker(project):
    return [len(list(run)) for _, run in itertools.groupby(event["pid"] for event in project.events("done"))]


def test_max_jobs_is_exact_however_large_the_batches(project):
    project.define().quick.enqueue_many((n,) for n in range(250))
    master = project.burst("--max-jobs", 100)
    assert project.values("done") == list(range(250))
    assert jobs_per_worker(project) == [100, 100, 50]
    assert "WARNING" not in master.log
    assert project.leftovers() == []


def test_a_leaking_worker_is_replaced_between_jobs(project):
    project.define(LEAKY).leak.enqueue_many((n,) for n in range(12))
    master = project.burst("--max-memory", 100)
    assert project.values("done") == list(range(12))
    assert jobs_per_worker(project)[0] > 1 and max(jobs_per_worker(project)) <= 5
    assert "over --max-memory" in master.log and "WARNING" not in master.log


def test_a_cap_below_the_baseline_warns_and_does_not_restart_after_every_job(project):
    project.define().quick.enqueue_many((n,) for n in range(20))
    master = project.burst("--max-memory", 5, "--prefetch", 1)
    assert jobs_per_worker(project) == [20]
    assert master.log.count("--max-memory 5 is") == 1


def test_a_cap_that_one_job_passes_still_holds_and_says_so(project):
    project.define(LEAKY).leak.enqueue_many([(1, 100), (2, 100)])
    master = project.burst("--max-memory", 100)
    assert jobs_per_worker(project) == [1, 1]
    assert "over --max-memory after one job" in master.log


THREADED = """
import queue, threading

requests = queue.Queue()
if "REDIS_URL" in os.environ:  # Not in the test's own process.
    note("import")
    thread = threading.Thread(target=lambda: note("served", requests.get()), name="telemetry", daemon=True)
    thread.start()

@app.job(queue="threaded")
def ask(value):
    requests.put(value)
    thread.join()  # Or the worker may leave before the thread has run.
"""


def test_a_thread_started_at_import_is_named_in_a_warning(project):
    project.define(THREADED)
    assert "Thread 'telemetry' is running" in project.burst().log


def test_without_preload_each_worker_imports_the_app_and_has_its_threads(project):
    project.define(THREADED).ask.enqueue("a")
    master = project.start("--no-preload", "--max-jobs", 1)
    project.wait_for("served")
    project.push("jobs.ask", "b", queue="threaded")
    served = project.wait_for("served", 2)
    assert master.stop() == 0
    assert served[0]["pid"] != served[1]["pid"]
    assert master.pid not in {event["pid"] for event in project.events("import")}
    assert "is running" not in master.log


def test_without_preload_a_broken_app_still_stops_the_master_with_its_traceback(project):
    (project.folder / "jobs.py").write_text("raise KeyError('SECRET_KEY')")
    master = project.start("--no-preload")
    assert master.wait() != 0
    assert master.log.count("Traceback") == 1 and "KeyError: 'SECRET_KEY'" in master.log
