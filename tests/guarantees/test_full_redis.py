"""A full Redis drains. Workers pass maxmemory only by their allowance, and no job fails or repeats for lack of room."""

import json
import os
import textwrap

import pytest

from forkfetch import EnqueueError
from forkfetch.admin import Admin
from harness.fleet import COMMAND
from harness.waiting import wait_for

pytestmark = pytest.mark.single_server

MB = 2**20
ALLOWANCE = 16 * MB
FLAGS = {"serial": (), "threads": ("--threads", 8), "coroutines": ("--coroutines", 50)}

# A body is async, and never suspends unless it runs as a coroutine.
JOBS = """
def either(**options):
    def declare(body):
        def plain(*args):
            try:
                body(*args).send(None)
            except StopIteration as stop:
                return stop.value
        return app.job(name=body.__name__, **options)(body if IS_ASYNC else plain)
    return declare

async def enqueue(job, *args):
    await job.aenqueue(*args) if IS_ASYNC else job.enqueue(*args)

async def checkpoint(value):
    await current_job().acheckpoint(value) if IS_ASYNC else current_job().checkpoint(value)

app.on_error(lambda job, error: note("failed", repr(error)[:80]))

@either(backoff=lambda attempt, error: 3600)
async def charge(n):
    if (HERE / "down").exists():
        raise ConnectionError(os.urandom(4000).hex())
    note("charged", n)
    await enqueue(quick, n)

@either(timeout=1, result_ttl=60)
async def write(what):
    note("start", what)
    if what == "enqueue":
        await enqueue(quick, "enqueued")
    elif what == "many":
        quick.enqueue_many([("enqueued",)])
    elif what == "batch":
        app.batch([quick.bind("enqueued")])
    elif what == "schedule":
        app.schedule("nightly", quick.bind(), every=86400)
    elif what == "checkpoint":
        await checkpoint("half way")
    elif what == "failure":
        raise Retry(delay=3600)
    note("written", what)
    return "r" * 5000 if what == "result" else None
"""


@pytest.fixture(params=["serial", "coroutines", pytest.param("threads", marks=pytest.mark.long)])
def kind(request):
    return request.param


@pytest.fixture
def define(project, kind):
    return lambda source="": project.define(f"IS_ASYNC = {kind == 'coroutines'}\n{JOBS}\n{textwrap.dedent(source)}")


@pytest.fixture
def admin(project):
    with Admin(project.url) as opened:
        yield opened


def used(project):
    return project.redis.info("memory")["used_memory"]


def fill(project, past):
    """Leave Redis so many bytes past its maxmemory, until the key `ballast` is deleted."""
    most = used(project) + 2 * MB
    project.redis.rpush("ballast", *[bytes(MB // 8 - 100)] * (8 * (past + 2 * MB) // MB))
    project.redis.config_set("maxmemory", most)


def about_memory(admin):
    return " ".join(finding.message for finding in admin.doctor() if finding.check == "memory")


def test_a_redis_that_is_full_of_jobs_which_enqueue_drains_and_each_runs_once(project, define, kind):
    jobs = define()
    jobs.charge.enqueue_many((n,) for n in range(500))
    fill(project, MB)
    with pytest.raises(EnqueueError, match="Redis is full"):
        jobs.charge.enqueue(-1)
    project.burst(*FLAGS[kind], workers=2)
    assert sorted(project.values("charged")) == sorted(project.values("done")) == list(range(500))
    assert project.events("failed") == []


@pytest.mark.long
def test_failures_pause_the_fetches_within_the_allowance_and_drain_once_they_are_mended(project, define, kind, admin):
    jobs = define()
    (project.folder / "down").touch()
    jobs.charge.enqueue_many((n,) for n in range(1500))  # Their failures would take 20 MB.
    project.redis.config_set("maxmemory", most := used(project) + MB)
    master = project.start(*FLAGS[kind], workers=2)
    master.wait_for_log("This worker has paused, and tries one job now and then, since Redis is full")
    assert most + ALLOWANCE / 5 < used(project) < most + ALLOWANCE / 2
    assert "Jobs that wait for a retry take about" in about_memory(admin)
    (project.folder / "down").unlink()
    wait_for(lambda: project.redis.llen("queue:default") == 0 and not project.working(), timeout=60)
    assert admin.retry(admin.jobs("retrying")).done > 200
    project.wait_for("done", 1500, timeout=60)
    assert sorted(project.values("charged")) == sorted(project.values("done")) == list(range(1500))
    assert all(failure.startswith("ConnectionError") for failure in project.values("failed"))


@pytest.mark.long
def test_failures_among_more_successes_are_paced_too(project, define, kind):
    jobs = define()
    (project.folder / "down").touch()
    for n in range(1500):
        jobs.charge.enqueue(n)
        jobs.noop.enqueue_many([()] * 3)
    project.redis.config_set("maxmemory", most := used(project) + MB)
    project.start(*FLAGS[kind]).wait_for_log("This worker has paused")
    assert used(project) < most + ALLOWANCE / 2


WRITES = ["enqueue", "many", "batch", "schedule", "checkpoint", "result", "failure"]


def is_stored(project, handle, what):
    return handle.status() == ("retrying" if what == "failure" else "succeeded")


@pytest.mark.parametrize(
    "what", [pytest.param(each, marks=() if each == "enqueue" else pytest.mark.long) for each in WRITES]
)
def test_past_the_allowance_a_write_waits_for_longer_than_the_timeout_and_then_goes_on(project, define, kind, what):
    handle = define().write.enqueue(what)
    fill(project, ALLOWANCE + 2 * MB)
    master = project.start(*FLAGS[kind])
    master.wait_for_log("since Redis is full. `forkfetchctl doctor` says what fills it")
    first = project.events("start")[0]["time"]
    wait_for(lambda: project.redis.time()[0] > first + 2, "its timeout to be long past")
    assert handle.status() == "running"
    project.redis.delete("ballast")
    wait_for(lambda: is_stored(project, handle, what))
    if what in ("enqueue", "many", "batch"):
        project.wait_for("done")
    assert master.stop() == 0
    assert project.values("start") == [what]
    assert project.values("done") == (["enqueued"] if what in ("enqueue", "many", "batch") else [])
    assert [failure for failure in project.values("failed") if "Retry" not in failure] == []


def test_within_the_allowance_no_write_waits(project, define, kind):
    jobs = define()
    handles = {what: jobs.write.enqueue(what) for what in WRITES}
    fill(project, ALLOWANCE // 8)
    assert "since Redis is full" not in project.burst(*FLAGS[kind]).log
    assert [what for what, handle in handles.items() if not is_stored(project, handle, what)] == []
    assert project.values("done") == ["enqueued"] * 3


@pytest.mark.parametrize("what", ["result", pytest.param("enqueue", marks=pytest.mark.long)])
def test_a_stop_lets_a_waiting_write_through_so_that_the_job_does_not_run_again(project, define, kind, what):
    handle = define().write.enqueue(what)
    fill(project, 3 * ALLOWANCE)
    master = project.start(*FLAGS[kind])
    master.wait_for_log("since Redis is full")
    assert master.stop() == 0
    assert handle.status() == "succeeded" and project.values("start") == [what]


@pytest.mark.long
def test_a_job_that_waits_for_room_can_be_cancelled(project, define, kind):
    handle = define().write.enqueue("enqueue")
    fill(project, ALLOWANCE + 2 * MB)
    project.start(*FLAGS[kind]).wait_for_log("is waiting to write")
    assert handle.cancel(running=True)
    wait_for(lambda: handle.status() == "cancelled")
    assert project.queued() == project.events("written") == []


@pytest.mark.long
def test_a_job_that_enqueues_more_than_fits_is_held_to_the_speed_of_the_other_workers(project, define, kind):
    jobs = define("""
        @either(result_ttl=60)
        async def child(n, padding):
            time.sleep(0.003)
            note("done", n)
            if n % 50 == 0:
                raise Discard
        @app.job
        def parent():
            note("start")
            child.enqueue_many((n, "x" * 50_000) for n in range(1000))
    """)
    jobs.parent.enqueue()
    project.redis.config_set("maxmemory", most := used(project) + MB)
    project.start(*FLAGS[kind], workers=2)
    project.wait_for("done", 1000, timeout=60)
    assert len(project.events("start")) == 1 and sorted(project.values("done")) == list(range(1000))
    peak = project.redis.info("memory")["used_memory_peak"]  # With the buffers of the write that was under way.
    assert most + ALLOWANCE / 2 < peak < most + ALLOWANCE + 4 * MB


def test_jobs_that_fill_another_queue_give_way_to_it_and_both_drain(project, define, kind):
    jobs = define("""
        @either(queue="mail")
        async def mail(n, padding):
            note("done", n)
        @either()
        async def order(n):
            for _ in range(4):
                await enqueue(mail, n, "x" * 20_000)
    """)
    jobs.order.enqueue_many((n,) for n in range(300))  # Their mails take 24 MB.
    project.redis.config_set("maxmemory", used(project) + MB)
    project.burst(*FLAGS[kind], "--queues", "default,mail")
    assert sorted(project.values("done")) == sorted([*range(300)] * 4)


@pytest.mark.long
def test_at_a_stop_a_job_that_enqueues_without_end_is_still_held_back(project):
    jobs = project.define("""
        @app.job
        def flood():
            while True:
                noop.using(queue="unserved").enqueue("x" * 100_000)
    """)
    jobs.flood.enqueue()
    project.redis.config_set("maxmemory", most := used(project) + MB)
    master = project.start("--shutdown-timeout", 3)
    master.wait_for_log("is waiting to write")
    assert master.stop() == 0
    assert most + ALLOWANCE < used(project) < most + 2.2 * ALLOWANCE


def test_an_operator_can_delete_the_results_that_fill_redis(project, admin):
    jobs = project.define("kept = app.job(lambda: 'x' * 100_000, name='kept', result_ttl=86400)")
    batch = jobs.app.batch([jobs.kept.bind()] * 100)
    project.burst()
    project.redis.config_set("maxmemory", 10 * MB)  # Each of the two copies takes more.
    assert admin.delete_batch(batch.id) and "`forkfetchctl doctor --delete-results`" in about_memory(admin)
    done = project.run(COMMAND.with_name("forkfetchctl"), "doctor", "--delete-results", "--yes")
    assert done.stderr == "Deleted 100 results.\n"
    jobs.noop.enqueue()


def test_jobs_that_write_nothing_drain_however_far_past_the_allowance_redis_is(project):
    project.define().quick.enqueue_many((n,) for n in range(3000))
    fill(project, 3 * ALLOWANCE)
    project.redis.config_resetstat()
    project.burst()
    assert project.values("done") == list(range(3000))
    assert project.redis.info("commandstats")["cmdstat_info"]["calls"] < 500  # One for each fetch.


def test_where_info_is_forbidden_jobs_still_enqueue_on_a_full_redis(project):
    jobs = project.define(f"IS_ASYNC = False\n{JOBS}")
    jobs.charge.enqueue_many((n,) for n in range(100))
    fill(project, MB)
    project.redis.execute_command("ACL", "SETUSER", "default", "-info")
    project.burst()
    assert sorted(project.values("done")) == list(range(100)) and project.events("failed") == []


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("queue:default", "Queued jobs take"),
        ("forkfetch:waiting:", "Jobs that wait on limits take"),
        ("forkfetch:unique:", "Unique locks take"),
        ("dead", "Dead jobs take"),
        ("forkfetch:result:", "Jobs' results take"),
        ("forkfetch:results:token:", "Batches and their results take"),
        ("sessions:", "Other keys take"),
    ],
)
def test_the_doctor_names_what_fills_redis(project, admin, key, named):
    texts = [json.dumps({"class": "a", "jid": str(n), "args": [os.urandom(2000).hex()]}) for n in range(1500)]
    project.push()
    if key == "dead":
        project.redis.zadd(key, dict.fromkeys(texts, 0))
    elif key.endswith(":"):
        project.redis.mset({f"{key}{n}": text for n, text in enumerate(texts)})
    else:
        project.redis.lpush(key, *texts)
    assert "take about" not in about_memory(admin)
    project.redis.config_set("maxmemory", 5 * MB)
    found = about_memory(admin)
    assert "Workers may pass maxmemory by 16 MB" in found
    assert found.count("take about") == 1 and 5 <= int(found.split(f"{named} about ")[1].split()[0]) <= 8


def test_the_dead_set_has_no_cap_by_default_and_the_doctor_warns_of_a_large_one(project, admin):
    jobs = project.define("""
        @app.job(unique=Unique(on_conflict="reject"), queue="unserved")
        def single(): ...
        @app.job(retries=0)
        def doomed():
            raise ValueError
    """)
    assert "dead" not in {finding.check for finding in admin.doctor()}
    project.redis.zadd("dead", {json.dumps({"class": "Old", "args": [], "jid": str(n)}): n for n in range(15_000)})
    jobs.single.enqueue_many([()] * 11)
    jobs.doomed.enqueue()
    jobs.quick.using(delay=0.1).enqueue()  # The housekeeper that moves it would also trim.
    master = project.start("--queues", "default")
    project.wait_for("done")
    assert master.stop() == 0
    assert project.redis.zcard("dead") == 15_011
    [warning] = [finding for finding in admin.doctor() if finding.check == "dead"]
    assert warning.level == "warning" and "15,011 jobs" in warning.message
