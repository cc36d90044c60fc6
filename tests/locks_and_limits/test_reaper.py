"""The reaper, in both its forms."""

import itertools
import json
import time

import pytest

from forkfetch.housekeeper.reaper import reap_pass
from harness.waiting import wait_for
from tests.support.commands import calls, most_in_a_script, watching_scripts
from tests.support.connecting import connect
from tests.support.state import locks, make_due, waiting

both_reapers = pytest.mark.parametrize("reaper", ["python", "lua"])


def start(project, reaper, *flags, **options):
    return project.start("--reaper", reaper, "--reaper-interval", 0.01, *flags, **options)


def orphan(project, job, *args):
    """A lock whose job was deleted by hand."""
    jid = job.using(queue="cleared").enqueue(*args).jid
    project.redis.delete("queue:cleared")
    return jid


@both_reapers
def test_only_locks_without_a_job_are_freed(project, reaper):
    jobs = project.define("""
        @app.job(unique=Unique(), limits=[Concurrency(1)], backoff=lambda *_: 600)
        def only(where):
            gated() if where != "retry" else 1 / 0
        lasting = app.job(name="lasting", unique=Unique("until_expired", ttl=600))(lambda: None)
        brief = app.job(name="brief", unique=Unique("until_expired", ttl=0.01))(lambda: None)
    """)
    master = start(project, reaper, "--reaper-count", 2, workers=2)
    live = [jobs.only.enqueue("retry").jid]
    project.wait_for_stored("retry")
    live += [jobs.only.enqueue(where).jid for where in ("running", "waiting")]
    live += [jobs.only.using(delay=600).enqueue(n).jid for n in range(20)]
    live += [jobs.only.using(queue="unserved").enqueue(-n).jid for n in range(1, 21)]
    live += [orphan(project, jobs.lasting)]
    wait_for(lambda: waiting(project) == 1)
    orphan(project, jobs.brief)
    gone = orphan(project, jobs.only, "gone")
    master.wait_for_log(f"Freed the unique lock of jobs.only jid={gone}")
    wait_for(lambda: project.redis.zcard("forkfetch:unique-locks") == len(live), "the expired lock to leave the index")
    assert sorted(locks(project)) == sorted(live)
    assert master.log.count("Freed") == 1


@both_reapers
def test_a_dead_masters_job_keeps_its_lock_until_it_is_recovered(project, reaper):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: gated())")
    jid = jobs.only.enqueue(1).jid
    doomed = project.start("--reaper", "none", ttl=600)
    project.wait_for("start")
    doomed.kill_tree()
    gone = orphan(project, jobs.only, 2)
    start(project, reaper).wait_for_log(f"jid={gone}")
    assert locks(project) == [jid]


@both_reapers
@pytest.mark.parametrize("backlog", [0, pytest.param(500_000, marks=[pytest.mark.alone, pytest.mark.long])])
@pytest.mark.long
def test_no_duplicate_gets_in_while_a_job_cycles_through_every_place(project, reaper, backlog):
    jobs = project.define("""
        @app.job(unique=Unique(), retries=10**6, backoff=lambda *_: 0, limits=[Rate(1, per=0.01)])
        def restless(name):
            turn = len((HERE / "events").read_text().splitlines()) if (HERE / "events").exists() else 0
            note("turn")
            if turn % 20 == 19:
                os._exit(1)
            raise [ValueError, Requeue(), Requeue(0.001), Requeue()][turn % 4]
    """)
    project.redis.sadd("queues", "backlog")
    project.redis.eval(
        "for n = 1, ARGV[1] do redis.call('LPUSH', 'queue:backlog', '{\"class\":\"x\",\"args\":[' .. n .. ']}') end",
        0,
        backlog,
    )
    jid = jobs.restless.enqueue("live").jid
    project.redis.config_resetstat()
    master = start(project, reaper, "--max-crashes", 1000, workers=2, ttl=None)
    canary = ""

    def probe():
        """Each canary that is freed proves one more whole pass."""
        nonlocal canary
        assert jobs.restless.enqueue("live").jid == jid
        if canary in (log := master.log):
            canary = orphan(project, jobs.restless, "canary")
        return log.count("Freed") >= (2 if backlog else 20) and len(project.events("turn")) > (4 if backlog else 30)

    wait_for(probe, timeout=100)
    assert f"jid={jid}, whose job is gone" not in master.log


@both_reapers
@pytest.mark.long
def test_the_reaper_reads_a_page_at_a_time_and_carries_on_after_its_timeout(project, reaper):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: None)")
    jobs.only.using(queue="backlog").enqueue_many((n,) for n in range(3000))
    gone = orphan(project, jobs.only, -1)
    project.redis.config_set("slowlog-max-len", 100_000)
    project.redis.config_set("slowlog-log-slower-than", 0)
    master = start(project, reaper, "--reaper-count", 100, "--reaper-timeout", 0.001, "--log-level", "debug")
    master.wait_for_log(f"jid={gone}, whose job is gone")
    assert "ran out of time" in master.log.partition("Freed")[0]
    assert len(locks(project)) == 3000
    entries = [entry[3] for entry in project.redis.execute_command("SLOWLOG", "GET", 100_000)]
    reading = [b"LRANGE", f"{project.prefix}queue:backlog".encode()]
    pages = [int(words[3]) - int(words[2]) + 1 for words in entries if words[:2] == reading]
    assert len(pages) >= 28
    assert max(pages) < 120


@both_reapers
def test_one_master_reaps_until_its_lease_lapses(project, reaper):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: None)")
    flags = ("--reaper-timeout", 2)
    first = start(project, reaper, *flags, ttl=600)
    first.wait_for_log(orphan(project, jobs.only, 0))
    second = start(project, reaper, *flags).wait_until_idle()
    for n in range(5):
        first.wait_for_log(orphan(project, jobs.only, n))
    assert "Freed" not in second.log
    first.kill_tree()
    second.wait_for_log(orphan(project, jobs.only, 0))


def test_reaper_none_leaves_locks_alone(project):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: None)")
    gone = orphan(project, jobs.only, 1)
    start(project, "none")
    jobs.quick.using(delay=0.3).enqueue()
    project.wait_for("done")
    assert locks(project) == [gone]


def working_list(project, session):
    key = f"forkfetch:working:host:1:x:{session}:default"
    project.redis.hset("forkfetch:registry", "host:1:x", "{}")
    project.redis.hset("forkfetch:lists:host:1:x", project.prefix + key, "default")
    return key


@pytest.mark.parametrize("steps_before", range(1, 8))
def test_a_running_job_keeps_its_lock_when_the_jobs_behind_it_are_given_back_during_a_pass(project, steps_before):
    jobs = project.define("only = app.job(noop, name='only', unique=Unique())")
    jid = jobs.only.enqueue().jid
    jobs.noop.enqueue_many([()] * 99)
    key = working_list(project, "0.1")
    while project.redis.lmove("queue:default", key, "RIGHT", "LEFT"):
        pass
    with connect(project.url) as connection:
        steps = reap_pass(connection, time.time() + 1, 5)
        list(itertools.islice(steps, steps_before))
        for _ in range(99):
            project.redis.lmove(key, "queue:default", "LEFT", "RIGHT")
        list(steps)
    assert locks(project) == [jid]


@pytest.mark.parametrize("in_redis", [False, True])
@pytest.mark.parametrize("source", ["dead", "schedule", "queue", "suspects"])
@pytest.mark.long
def test_a_job_is_found_if_a_move_that_leaves_its_record_alone_comes_at_any_step(project, source, in_redis):
    """Sidekiq makes such moves from its sets, and a fetch from the lists. Each goes to a place that is new."""
    jobs = project.define("only = app.job(noop, name='only', unique=Unique())")
    for steps_before in itertools.count(1):
        jid = jobs.only.using(queue="first").enqueue().jid
        text = project.redis.rpop("queue:first")
        for other in range(15):  # A hash has no order, so some of these are read before the job's list.
            working_list(project, f"1.{other}")
        if source in ("dead", "schedule"):
            project.redis.zadd(key := source, {text: 1})
        else:
            project.redis.lpush(key := "queue:first" if source == "queue" else working_list(project, source), text)
        if source == "dead":
            record = project.redis.hget("forkfetch:records", jid)
            project.redis.hset("forkfetch:records", jid, record.replace(b"\nqueued ", b"\ndead "))
        with connect(project.url) as connection:
            steps = reap_pass(connection, time.time() + 1, 1, in_redis=in_redis)
            is_over = len(list(itertools.islice(steps, steps_before))) < steps_before
            project.redis.delete(key)
            if source in ("dead", "schedule"):
                project.redis.sadd("queues", "new")
                project.redis.lpush("queue:new", text)
            else:
                project.redis.lpush(working_list(project, "0.1"), text)
            list(steps)
        assert project.redis.hexists("forkfetch:records", jid)
        project.redis.flushall()
        if is_over:
            break
    assert steps_before > 4


def test_a_pass_ends_nothing_once_it_has_had_to_reconnect(project):
    gone = orphan(project, project.define("only = app.job(noop, name='only', unique=Unique())").only)
    with connect(project.url) as connection:
        steps = reap_pass(connection, time.time() + 1, 5)
        next(steps)
        connection.close()
        assert (any(steps), locks(project)) == (False, [gone])
        assert [job.jid for step in reap_pass(connection, time.time() + 1, 5) for job in step] == [gone]


@pytest.mark.parametrize("began", [(1, 2), (2, 1)])
def test_a_lua_pass_ends_no_job_that_an_overlapping_pass_has_yet_to_find(project, began):
    jid = project.define("only = app.job(noop, name='only', unique=Unique())").only.enqueue().jid
    with connect(project.url) as connection:
        ahead, behind = (reap_pass(connection, time.time() + n, 5, in_redis=True) for n in began)
        next(ahead)
        while project.redis.exists("forkfetch:unseen"):
            next(ahead)
        next(behind)
        assert not any(ahead) and not any(behind)
    assert locks(project) == [jid]


@both_reapers
def test_a_tombstone_goes_only_when_its_payload_has(project, reaper):
    jobs = project.define("only = app.job(noop, name='only', unique=Unique())")
    for queue in ("kept", "cleared"):
        jobs.noop.using(queue=queue).enqueue_many([()] * 600)
        deep = jobs.only.using(queue=queue).enqueue(queue)
        jobs.noop.using(queue=queue).enqueue_many([()] * 600)
        assert deep.cancel()
    kept, _ = project.redis.zrange("forkfetch:tombstones", 0, -1)
    project.redis.delete("queue:cleared")
    start(project, reaper).wait_for_log(orphan(project, jobs.only, "canary"))
    wait_for(lambda: project.redis.zrange("forkfetch:tombstones", 0, -1) == [kept])


@both_reapers
def test_a_job_whose_fields_are_reordered_keeps_its_lock_and_its_priority(project, reaper):
    jobs = project.define("only = app.job(quick, name='only', unique=Unique(), priority=5, result_ttl=60)")
    jobs.quick.enqueue("plain")
    handles = [jobs.only.using(delay=600).enqueue(label) for label in ("runs", "is cancelled")]
    for job in project.stored("schedule"):
        project.redis.zremrangebyrank("schedule", 0, 0)
        project.redis.zadd("schedule", {json.dumps(job, sort_keys=True): time.time() + 900})
    gone = orphan(project, jobs.only.using(priority=0), "canary")
    master = start(project, reaper, "--queues", "spare")
    master.wait_for_log(f"jid={gone}, whose job is gone")
    assert sorted(locks(project)) == sorted(handle.jid for handle in handles)
    assert handles[1].cancel()
    make_due(project, "schedule")
    wait_for(lambda: not project.stored("schedule"), "their promotion")
    assert master.stop() == 0
    project.redis.delete("forkfetch:unseen")  # The stop may have cut a pass short.
    project.burst("--reaper", "none")
    assert (project.values("done"), handles[0].status(), project.leftovers()) == (["runs", "plain"], "succeeded", [])


@both_reapers
def test_many_small_lanes_are_read_many_to_a_call(project, reaper):
    jobs = project.define("""
        sync = app.job(noop, name="sync", fair_by="value", queue="tenants")
        member = app.job(noop, name="member", queue="cleared")
    """)
    jobs.sync.enqueue_many((tenant,) for tenant in range(10_000))
    batch = jobs.app.batch([jobs.member.bind()])
    project.redis.delete("queue:cleared")
    with connect(project.url) as connection, watching_scripts(project) as scripts:
        steps = list(reap_pass(connection, time.time() + 1, 1000, in_redis=reaper == "lua"))
    assert batch.status().state == "failed"
    assert len(steps) < 60
    assert most_in_a_script(scripts) < 300


def test_cancelling_an_unknown_jid_costs_about_one_command_for_each_lane(project):
    jobs = project.define("sync = app.job(noop, name='sync', fair_by='value')")
    jobs.sync.enqueue_many((tenant,) for tenant in range(10_000))
    project.redis.config_resetstat()
    assert not jobs.app.handle("unknown").cancel()
    assert sum(calls(project).values()) < 10_300
