"""One bad job or key holds up no other, is never lost, and is named in the log and by doctor."""

import re

import pytest

from forkfetch import EnqueueError
from forkfetch.admin import Admin
from forkfetch.protocol import scripts
from forkfetch.redis.errors import Refused
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import locks, make_due, waiting

FAILING = """
@app.job(retries=1, backoff=lambda *_: 600, unique=Unique(), result_ttl=60)
def fails(n=0):
    raise ValueError

@app.job(retries=0)
def dies():
    raise ValueError
"""


def doctor(project, check):
    with Admin(project.url) as admin:
        return " ".join(each.message for each in admin.doctor() if each.check == check and each.level != "ok")


def test_due_jobs_of_a_queue_that_is_no_list_are_kept_and_the_others_run(project):
    jobs = project.define("tracked = app.job(quick, name='tracked', result_ttl=60, queue='BUSY')")
    handle = jobs.tracked.using(delay=0.01).enqueue("kept")
    jobs.noop.using(queue="BUSY", delay=0.01).enqueue_many([()] * 500)
    jobs.quick.using(delay=0.05).enqueue("other")
    project.redis.set("queue:BUSY", "another program's")
    master = project.start("--queues", "BUSY,default")
    project.wait_for("done")
    master.wait_for_log(f"The key {project.prefix}queue:BUSY is not a list")
    assert f"The key {project.prefix}queue:BUSY is a string, and must be a list" in doctor(project, "keys")
    assert (len(project.stored("schedule")), handle.status()) == (501, "scheduled")
    with pytest.raises(EnqueueError, match=r"WRONGTYPE.*queue:BUSY"):
        jobs.tracked.enqueue()
    with Admin(project.url) as admin:
        assert admin.status().scheduled == 501 and list(admin.jobs("queued")) == []
    project.redis.delete("queue:BUSY")
    make_due(project, "schedule")
    project.wait_for("done", 2)
    assert master.stop() == 0
    assert master.log.count("is not a list") == 1 and "Lost Redis" not in master.log


def test_a_served_queue_that_is_no_list_is_named_though_nothing_was_ever_pushed_to_it(project):
    project.define().quick.enqueue()
    project.redis.set("queue:first", "?")
    master = project.start("--queues", "first,default")
    project.wait_for("done")
    master.wait_for_log(f"The key {project.prefix}queue:first is a string")
    assert "queue:first" in doctor(project, "keys")


def test_interrupted_jobs_of_a_queue_that_is_no_list_wait_in_the_schedule(project):
    jobs = project.define()
    master = project.start("--shutdown-timeout", 0)
    jobs.gated.enqueue("a")
    project.wait_for("start")
    project.redis.hset("queue:default", "a", "b")
    assert master.stop() == 0
    assert [job["args"] for job in project.stored("schedule")] == [["a"]]
    assert project.leftovers() == []


@pytest.mark.parametrize("key", ["queues", "processes", "stat:processed", "schedule", "retry", "dead"])
def test_a_master_works_round_any_of_sidekiqs_keys_that_another_program_has_taken(project, key):
    jobs = project.define(FAILING)
    for job in (jobs.fails, jobs.dies, jobs.quick):
        job.enqueue()
    project.redis.delete(key)
    project.redis.hset(key, "a", "b")
    master = project.start()
    project.wait_for("done")
    master.wait_for_log(f"The key {project.prefix}{key} is a hash")
    assert f"The key {project.prefix}{key} is a hash" in doctor(project, "keys")
    assert master.stop() == 0
    kept = [job["class"] for name in {"schedule", "retry", "dead"} - {key} for job in project.stored(name)]
    assert sorted(kept) == ["jobs.dies", "jobs.fails"]
    assert project.redis.hgetall(key) == {b"a": b"b"}
    assert project.working() == []


@pytest.mark.parametrize("key", ["unique-locks", "paused", "waiting-counts"])
def test_each_job_runs_once_though_an_index_of_ours_has_the_wrong_type(project, key):
    jobs = project.define("only = app.job(gated, name='only', unique=Unique(), limits=[Concurrency(1)])")
    master = project.start("--reaper", "none", workers=2)
    jobs.only.enqueue_many([(1,), (2,)])
    wait_for(lambda: waiting(project) == 1)
    project.redis.set(f"forkfetch:{key}", "?")
    project.open_gate()
    project.wait_for("done", 2)
    master.wait_until_idle(2)
    assert sorted(project.values("start")) == [1, 2]
    assert project.redis.keys("forkfetch:unique:*") == project.redis.keys("forkfetch:waiting:*") == []
    assert f"forkfetch:{key} is a string" in doctor(project, "keys")


@pytest.mark.parametrize("command", ["hset", "zadd", "zrem", "lrem", "ltrim"])
@pytest.mark.single_server
def test_a_right_that_is_taken_away_for_a_while_copies_no_job_and_leaks_no_permit(project, server, command):
    jobs = project.define("""
        @app.job(limits=[Concurrency(1)], retries=1, backoff=lambda *_: 0)
        def limited(n):
            note("start", [n, current_job().attempt])
            wait_for_gate()
            1 / (current_job().attempt - 1)
    """)
    project.redis.execute_command("ACL", "SETUSER", "me", "on", ">pw", "~*", "+@all")
    master = project.start(workers=2, ttl=20, env={"REDIS_URL": server.url.replace("//", "//me:pw@")})
    master.wait_until_idle(2)
    project.redis.execute_command("ACL", "SETUSER", "me", f"-{command}")
    jobs.limited.enqueue_many([(0,), (1,)])
    jobs.limited.using(delay=0.01).enqueue(2)
    project.open_gate()
    wait_for(lambda: sum(entry["count"] for entry in project.redis.acl_log()) > 5, "a few refusals")
    project.redis.execute_command("ACL", "SETUSER", "me", f"+{command}")
    project.wait_for("start", 6)
    wait_for(lambda: project.working() == [])
    assert master.stop() == 0
    assert sorted(project.values("start")) == [[n, attempt] for n in range(3) for attempt in (1, 2)]
    assert project.leftovers() == project.queued() == project.stored("retry") == project.stored("dead") == []


def test_a_move_that_can_never_succeed_buries_the_job_and_says_where_it_failed(project):
    jobs = project.define(FAILING)
    handle = jobs.fails.enqueue()
    project.redis.set("retry", "another program's")
    master = project.burst()
    assert [job["error_class"] for job in project.stored("dead")] == ["ValueError"]
    assert (handle.status(), locks(project)) == ("dead", [])
    cause = re.escape(f"(ZCOUNT {project.prefix}retry)")
    said = rf"jobs.fails jid={handle.jid} was moved to the dead set: it could not be moved to retry: .*{cause}"
    assert re.search(said, doctor(project, "jobs")) and re.search(said, master.log)
    file, line = re.search(r"(core/\w+\.lua):(\d+)", master.log).groups()
    assert "ZCOUNT" in scripts.SOURCES[file].splitlines()[int(line) - 1]


def test_a_job_whose_own_keys_are_bad_fails_alone(project):
    jobs = project.define("""
        @app.job(limits=[Concurrency(1, key="n", name="x")], retries=0)
        def limited(n):
            note("done", n)

        tracked = app.job(quick, name="tracked", result_ttl=60, retries=0)
    """)
    jobs.limited.enqueue_many([(1,), (2,)])
    handles = [jobs.tracked.enqueue(n) for n in (3, 4)]
    project.redis.set("forkfetch:permits:concurrency x 1", "?")
    project.redis.hset(f"forkfetch:result:{handles[0].jid}", "?", "?")
    project.burst()
    assert project.values("done") == [2, 3, 4]
    assert [handle.status() for handle in handles] == ["succeeded"] * 2
    assert [job["args"] for job in project.stored("dead")] == [[1]]
    assert "forkfetch:permits:concurrency x 1" in project.stored("dead")[0]["error_message"]


def test_an_entry_that_is_no_job_is_named_by_doctor(project):
    project.define()
    project.redis.lpush("queue:default", "", "nonsense")
    project.burst()
    assert "An entry of 8 bytes was moved to the dead set: it is not a JSON object" in doctor(project, "jobs")
    assert project.redis.zcard("dead") == 2


def test_subclasses_of_retry_and_requeue_may_set_their_delay_to_anything(project):
    jobs = project.define("""
        from datetime import timedelta

        @app.job(retries=1)
        def steers(base, delay):
            own = {"__init__": lambda self: None, "delay": eval(delay)}
            raise type("Own", (eval(base),), own)()
    """)
    jobs.steers.enqueue_many((base, delay) for base in ("Retry", "Requeue") for delay in ("timedelta(hours=1)", "'x'"))
    project.burst()
    now = project.redis.time()[0]

    def due(key):
        return [(job["args"], job.get("error_class")) for job in project.stored(key)]

    assert due("schedule") == [(["Requeue", "timedelta(hours=1)"], None)]
    assert due("retry")[2] == (["Retry", "timedelta(hours=1)"], "Own")
    assert sorted(due("retry")[:2]) == [(["Requeue", "'x'"], "TypeError"), (["Retry", "'x'"], "Own")]
    assert [project.redis.zcount(key, now + 3500, now + 3601) for key in ("schedule", "retry")] == [1, 1]


@pytest.mark.parametrize(
    ("file", "script", "header", "text"),
    [
        ("scripts/jobs", "note", {"jid": []}, "request.jid"),
        ("scripts/schedules", "set", {"id": "a"}, "HMGET"),
        ("scripts/housekeeping", "trim_dead", {"cap": None}, "request.cap"),
    ],
)
def test_a_scripts_error_names_its_file_and_line(project, script, header, file, text):
    project.redis.set("forkfetch:schedule:a", "?")
    with connect(project.url) as connection, pytest.raises(Refused) as error:
        connection.run(scripts.Script(file, script), header)
    [line] = re.findall(rf"{file}\.lua:(\d+)", str(error.value))[:1]
    assert text in scripts.SOURCES[f"{file}.lua"].splitlines()[int(line) - 1]
    assert "user_script" not in str(error.value)
