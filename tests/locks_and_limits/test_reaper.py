"""The lock reaper, in both its forms."""

import itertools
import time

import pytest

from forkfetch.housekeeper.reaper import reap_pass
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import locks, waiting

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
    wait_for(lambda: project.redis.zcard("forkfetch:locks") == len(live), "the expired lock to leave the index")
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


def test_the_default_reaper_reads_a_page_at_a_time_and_carries_on_after_its_timeout(project):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: None)")
    jobs.only.using(queue="backlog").enqueue_many((n,) for n in range(3000))
    gone = orphan(project, jobs.only, -1)
    project.redis.config_set("slowlog-max-len", 100_000)
    project.redis.config_set("slowlog-log-slower-than", 0)
    master = start(project, "python", "--reaper-count", 100, "--reaper-timeout", 0.001, "--log-level", "debug")
    master.wait_for_log(f"jid={gone}")
    assert "ran out of time" in master.log.partition("Freed")[0]
    assert len(locks(project)) == 3000
    entries = [entry[3] for entry in project.redis.execute_command("SLOWLOG", "GET", 100_000)]
    reading = [b"LRANGE", f"{project.prefix}queue:backlog".encode()]
    pages = [int(words[3]) - int(words[2]) + 1 for words in entries if words[:2] == reading]
    assert len(pages) >= 28
    assert max(pages) < 120


def test_a_lua_pass_that_runs_out_of_time_frees_nothing(project):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: None)")
    jobs.noop.using(queue="backlog").enqueue_many(() for _ in range(30_000))
    gone = orphan(project, jobs.only, 1)
    start(project, "lua", "--reaper-timeout", 0.001).wait_for_log("freed nothing. Use --reaper python")
    assert locks(project) == [gone]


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


@pytest.mark.parametrize("steps_before", [4, 5, 6])
def test_a_running_job_keeps_its_lock_when_the_jobs_behind_it_are_given_back_during_a_pass(project, steps_before):
    jobs = project.define("only = app.job(noop, name='only', unique=Unique())")
    jid = jobs.only.enqueue().jid
    jobs.noop.enqueue_many([()] * 99)
    key = "forkfetch:working:host:1:x:0.1:default"
    project.redis.hset("forkfetch:registry", "host:1:x", "{}")
    project.redis.hset("forkfetch:lists:host:1:x", project.prefix + key, "default")
    while project.redis.lmove("queue:default", key, "RIGHT", "LEFT"):
        pass
    with connect(project.url) as connection:
        steps = reap_pass(connection, time.time() + 1, 5)
        list(itertools.islice(steps, steps_before))
        for _ in range(99):
            project.redis.lmove(key, "queue:default", "LEFT", "RIGHT")
        list(steps)
    assert locks(project) == [jid]
