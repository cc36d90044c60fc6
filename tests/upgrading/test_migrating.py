"""The upgrade step: who waits for the migration, and that nothing which cuts it short loses or repeats a job."""

import re

import pytest

from forkfetch import EnqueueError, ForkfetchError
from forkfetch.admin import Admin
from forkfetch.protocol.migration import steps
from forkfetch.redis import Connection, address
from forkfetch.redis.choices import RedisChoice, resolve
from harness.proxy import Proxy
from harness.waiting import wait_for
from tests.support.probe import Probe
from tests.upgrading.scenario import Scenario

JOBS = "only = app.job(lambda number: quick(number), name='only', result_ttl=600, unique=Unique())"
BACKLOG = 450
THE_STEP = "Stop every process of that release, and start a master of this one"


def stored_format(project):
    return project.redis.get("forkfetch:format")


def leave_backlog(project, release):
    jobs = project.define(JOBS)
    release.evaluate(f"only.enqueue_many([(number,) for number in range({BACKLOG})])")
    return jobs


def assert_backlog_runs(project):
    project.wait_for("done", BACKLOG)
    wait_for(lambda: not (project.queued() or project.working()), "the last job to be settled")
    assert sorted(project.values("done")) == list(range(BACKLOG))
    assert project.redis.keys("forkfetch:unique:*") == project.redis.keys("forkfetch:lock:*") == []
    assert len(project.redis.keys("forkfetch:result:*")) == BACKLOG


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as started:
        yield started


def start_and_hold_half_way(new, proxy, mishap):
    trap = proxy.set_trap(mishap, b'"withdrawn_as"', b'"args":[200]')
    master = new.start("--redis-url", proxy.url)
    assert trap.sprung.wait(30)
    return master, trap


def test_a_new_master_waits_for_an_old_one_and_new_producers_are_told_the_step(project, earlier, new):
    jobs = project.define(JOBS)
    older = earlier.start().wait_until_idle()
    [identity] = project.redis.hkeys("forkfetch:registry")
    master = new.start()
    master.wait_for_log(f"until these masters of an earlier release stop: {identity.decode()}")
    with pytest.raises(EnqueueError, match=f"Nothing was enqueued.*{THE_STEP}"):
        jobs.only.enqueue("refused")
    with pytest.raises(ForkfetchError, match=THE_STEP), Admin(project.url) as admin:
        admin.status()
    assert THE_STEP in project.run("forkfetchctl", "doctor").stderr
    assert earlier.evaluate("only.enqueue('old').result(30)") is None
    assert (stored_format(project), master.children("worker")) == (b"1", [])

    assert older.stop() == 0
    master.wait_until_idle()
    assert jobs.only.enqueue("new").result(30) is None
    assert project.values("done") == ["old", "new"]
    assert "has format '3'" in earlier.error_of("only.enqueue('too late')")
    late = earlier.start()
    assert late.wait() == 2 and "Upgrade forkfetch" in late.log


def test_a_master_that_waits_can_be_stopped_and_has_changed_nothing(project, old, new):
    project.define(JOBS)
    old.start().wait_until_idle()
    probe = Probe()
    master = new.start(*probe.flags)
    master.wait_for_log("Waiting to migrate")
    probe.wait_for("/readyz", 503)
    probe.wait_for("/livez", 200)
    assert master.stop() == 0
    assert (stored_format(project), project.redis.hlen("forkfetch:registry")) == (b"1", 1)


@pytest.mark.parametrize("data", ["none", "Sidekiq's", "a new producer's"])
def test_these_need_no_step(project, new, data):
    jobs = project.define(JOBS)
    if data == "Sidekiq's":
        project.push("jobs.noop")
        project.redis.zadd("retry", {'{"class":"Ruby","jid":"1","args":[]}': 4e9})
    elif data == "a new producer's":
        jobs.app.schedule("daily", jobs.noop.bind(), every=86400)
        jobs.app.batch([jobs.noop.bind()])
    assert new.evaluate("only.enqueue(1).duplicate") is False
    master = new.burst()
    assert (project.values("done"), stored_format(project)) == ([1], b"3")
    assert "igrat" not in master.log.replace(str(project.folder), "")


def test_data_that_only_an_old_producer_has_written_is_migrated(project, earlier, new):
    jobs = leave_backlog(project, earlier)
    assert stored_format(project) is None
    with pytest.raises(EnqueueError, match=THE_STEP):
        jobs.noop.enqueue()
    new.burst()
    assert project.values("done") == list(range(BACKLOG))
    assert_backlog_runs(project)


def test_a_job_from_an_old_producer_that_was_left_connected_still_runs(project, earlier, new):
    jobs = project.define(JOBS)
    earlier.burst()
    source = """if True:
        from jobs import *
        quick.enqueue("before")
        wait_for_gate()
        note("enqueued", [only.enqueue("after").jid, quick.using(delay=0.01).enqueue("later").jid])
    """
    earlier.spawn(source)
    wait_for(project.queued)
    new.start("--reaper-interval", 0.1).wait_until_idle()
    project.open_gate()
    project.wait_for("done", 3)
    assert sorted(project.values("done")) == ["after", "before", "later"]
    assert jobs.app.handle(project.wait_for("enqueued")[0]["value"][0]).result(30) is None


def test_an_old_producer_cannot_lower_the_format_under_a_new_master(project, old, new):
    project.define(JOBS)
    old.burst()
    producer = old.spawn("from jobs import *\nnoop.enqueue()\nwait_for_gate()\napp.batch([noop.bind()])")
    wait_for(project.queued)
    new.start().wait_until_idle()
    project.open_gate()
    assert producer.wait() == 1 and "Nothing was enqueued" in producer.log
    assert stored_format(project) == b"3"


def test_a_batch_that_an_old_producer_opens_while_no_master_runs_is_migrated_beside_the_new_data(project, old, new):
    jobs = project.define(JOBS)
    old.burst()
    producer = old.spawn("from jobs import *\nnoop.enqueue()\nwait_for_gate()\napp.batch([only.bind('old')], id='old')")
    wait_for(project.queued)
    new.burst()
    chain = jobs.app.chain(jobs.only.bind("first"), jobs.only.bind("second"), then=jobs.quick.bind("then"))
    project.open_gate()
    assert (producer.wait(), stored_format(project)) == (0, b"2")
    assert "Migrated the data" in new.burst().log
    assert project.values("done") == ["first", "old", "second", "then"]
    assert chain.status().state == jobs.app.find_batch("old").status().state == "succeeded"


@pytest.mark.parametrize("ending", ["kill_tree", "stop"])
def test_a_master_that_ends_half_way_is_followed_by_another(project, earlier, new, proxy, ending):
    jobs = leave_backlog(project, earlier)
    master, _ = start_and_hold_half_way(new, proxy, "late reply")
    getattr(master, ending)()
    assert 0 < project.redis.llen("queue:default") < BACKLOG
    with pytest.raises(EnqueueError, match="start a master of this release, which finishes the migration"):
        jobs.noop.enqueue()
    assert "Upgrade forkfetch" in earlier.error_of("noop.enqueue()")
    new.burst()
    assert project.values("done") == list(range(BACKLOG))
    assert_backlog_runs(project)


class Killed(BaseException):
    pass


class DiesAfterEachNewRequest(Connection):
    def __init__(self, url):
        super().__init__(address.parse(url))
        self.seen = set()

    def _send_once(self, command, timeout):
        reply, request = super()._send_once(command, timeout), re.sub(rb'"token":"\w+","lease"', b"", command)
        if request not in self.seen:
            self.seen.add(request)
            raise Killed
        return reply


def test_a_migration_that_is_killed_after_every_step_loses_nothing(project, new):
    scenario = Scenario(project, 2).leave()
    identities = project.redis.hkeys("forkfetch:registry")
    wait_for(lambda: not project.redis.exists(*identities), "the heartbeats to lapse")
    with DiesAfterEachNewRequest(project.url) as connection:
        while stored_format(project) != b"3":
            with pytest.raises(Killed):
                steps.migrate(connection, "the only master", 60)
    assert len(connection.seen) > 100
    scenario.recover(new)
    scenario.check_the_stored_jobs()
    scenario.finish(new)


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_a_slot_that_moves_during_the_migration_leaves_no_key_behind(project, old, server):
    leave_backlog(project, old)
    target = server.cluster.other_primaries("shop")[0]

    class MovesTheSlot(Connection):
        def call(self, *command, **options):
            if command[0] == "SCAN" and "status" in command[3] and server.cluster.primary_of("shop") is not target:
                server.cluster.move("shop", target)
            return super().call(*command, **options)

    with MovesTheSlot(resolve(RedisChoice(project.url, "shop"))) as connection:
        wait_for(lambda: steps.migrate(connection, "the only master", 60), "a whole pass")
    assert server.cluster.primary_of("shop") is target
    with server.client() as redis:
        assert (redis.keys("forkfetch:status:*"), len(redis.keys("forkfetch:unique:*"))) == ([], BACKLOG)


def test_a_missing_right_is_named_and_waited_for(project, old, new):
    leave_backlog(project, old)
    project.redis.execute_command("ACL", "SETUSER", "default", "-rename")
    new.start().wait_for_log("needs more rights")
    assert project.redis.llen("queue:default") == BACKLOG
    project.redis.execute_command("ACL", "SETUSER", "default", "+rename")
    assert_backlog_runs(project)


@pytest.mark.parametrize("mishap", ["lost reply", "late request"])
def test_a_step_whose_reply_is_lost_or_that_comes_late_repeats_nothing(project, old, new, proxy, mishap):
    leave_backlog(project, old)
    master, trap = start_and_hold_half_way(new, proxy, mishap)
    if mishap == "late request":
        other = new.start()
        other.wait_for_log("Migrated the data")
        trap.release()
        assert trap.answered.wait(30)
    master.wait_until_idle()
    assert_backlog_runs(project)


def test_several_masters_start_at_once_and_one_migrates(project, old, new):
    leave_backlog(project, old)
    masters = [new.start(ttl=None) for _ in range(3)]
    for master in masters:
        master.wait_until_idle()
    assert_backlog_runs(project)
    logs = "".join(master.log for master in masters)
    assert (logs.count("Migrating the data"), logs.count("Migrated the data")) == (1, 1)
    assert "earlier release" not in logs


def test_it_shows_its_progress_and_keeps_what_is_pushed_meanwhile_behind_the_backlog(project, old, new, proxy):
    jobs = leave_backlog(project, old)
    source = "app.handle('x').status()\nnote('connected')\nwait_for_gate()\nnote('jid', only.enqueue('meanwhile').jid)"
    old.spawn(f"from jobs import *\n{source}")
    project.wait_for("connected")
    master, trap = start_and_hold_half_way(new, proxy, "late request")
    project.open_gate()
    handle = jobs.app.handle(project.wait_for("jid")[0]["value"])
    proxy.latency = 0.1
    trap.release()
    wait_for(lambda: re.search(r"Migrating: [1-9]\d* jobs and \d+ keys so far", master.log), "a line of progress")
    proxy.latency = 0
    project.wait_for("done", BACKLOG + 1)
    assert project.values("done") == [*range(BACKLOG), "meanwhile"]
    assert handle.result(30) is None


@pytest.mark.parametrize("when", ["at the start", "half way"])
def test_a_full_redis_holds_it_up_and_loses_nothing(project, earlier, new, proxy, when):
    leave_backlog(project, earlier)
    if when == "half way":
        master, trap = start_and_hold_half_way(new, proxy, "late request")
        project.redis.config_set("maxmemory", 1)
        trap.release()
    else:
        project.redis.config_set("maxmemory", 1)
        master = new.start()
    master.wait_for_log("Redis is full. Nothing is lost, and the migration goes on once you raise maxmemory")
    assert stored_format(project) == (b"3-migrating" if when == "half way" else None)
    assert project.redis.llen("queue:default") + project.redis.llen("forkfetch:staged") == BACKLOG
    project.redis.config_set("maxmemory", 0)
    assert_backlog_runs(project)
    assert project.values("done") == list(range(BACKLOG))


def test_a_queue_of_plain_jobs_is_only_read(project, old, new):
    project.define()
    old.burst()
    project.push("RubyJob", queue="ruby")
    with project.redis.pipeline() as transaction:
        transaction.watch("queue:ruby")
        assert "Migrated the data" in new.burst().log
        transaction.multi()
        assert transaction.llen("queue:ruby").execute() == [1]


def test_what_cannot_be_read_is_kept_and_named(project, old, new):
    jobs, redis = project.define(JOBS), project.redis
    first = old.evaluate("only.enqueue(1).jid")
    redis.lpush("queue:default", b"queued \xff")
    old.evaluate("[only.enqueue(2).jid, app.chain(noop.using(queue='held').bind(), noop.bind(), id='chain').id]")
    [unreleased] = redis.keys("forkfetch:unreleased:*")
    redis.lpush(unreleased, "not an entry")
    redis.hset("forkfetch:batch:chain", "then", "not a callback")
    redis.zadd("dead", {'{"no":"class"}': 4e9})
    redis.zadd("forkfetch:schedules", {"odd": 4e9})
    redis.hset("forkfetch:schedule:odd", "job", "not a template")
    redis.hset("forkfetch:cron", "not a schedule", 1)
    redis.set("forkfetch:status:odd", "not a hash")
    redis.hset("forkfetch:lock:odd", "no", "jid")
    whole = ["dead", "forkfetch:schedule:odd", "forkfetch:cron", "forkfetch:status:odd", "forkfetch:lock:odd"]
    before = list(map(redis.dump, whole))

    master = new.burst("--queues", "spare")
    assert list(map(redis.dump, whole)) == before
    assert redis.lindex("queue:default", 1) == b"queued \xff"
    assert (redis.lindex(unreleased, 0), redis.hget("forkfetch:batch:chain", "then")) == (
        b"not an entry",
        b"not a callback",
    )
    named = [line for line in master.log.splitlines() if "cannot be read, and is kept as it is" in line]
    for key in (*whole, "queue:default", unreleased.decode(), "forkfetch:batch:chain"):
        assert sum(f" {key} " in line for line in named) == 1, key
    assert len(named) == 8

    new.burst("--queues", "default")
    assert (project.values("done"), jobs.app.handle(first).status()) == ([1, 2], "succeeded")
