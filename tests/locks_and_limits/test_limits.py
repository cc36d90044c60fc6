"""Concurrency and rate limits."""

import os
import random
import signal
import sys

import pytest

from forkfetch import App, Concurrency, Rate, Unique
from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.support.commands import calls, most_in_a_script, watching_scripts
from tests.support.state import locks, make_due, waiting

MOST_COMMANDS = 8000  # In one script. Redis runs that many in about 10 ms.

LIMITED = """
    @app.job(limits=[{}])
    def limited(value=None, key=None):
        gated(value)
"""


def beats_pass(project, count):
    """Time, as counted by the heartbeat, of which there are ten in a TTL."""
    [identity] = project.redis.hkeys("forkfetch:registry")[:1]
    for _ in range(count):
        last = project.redis.hget(identity, "beat")
        wait_for(lambda last=last: project.redis.hget(identity, "beat") != last, "a beat")


def test_a_waiting_job_is_moved_and_never_copied(project):
    jobs = project.define(LIMITED.format("Concurrency(1)"))
    jobs.limited.enqueue_many([(1,), (2,)])
    master = project.start("--shutdown-timeout", 0, workers=3)
    [running] = (each["value"] for each in project.wait_for("start"))
    wait_for(lambda: waiting(project) == 1)
    for _ in range(10):
        beats_pass(project, 1)
        assert ([job["args"] for job in project.working()], waiting(project), project.queued()) == ([[running]], 1, [])
    master.stop()
    assert len(project.queued()) + waiting(project) == 2
    project.open_gate()
    project.burst()
    assert project.values("done") == [running, 3 - running]
    assert project.leftovers() == []


@pytest.mark.alone
@pytest.mark.long
def test_waiters_cost_nothing_and_other_jobs_flow_past(project):
    jobs = project.define(LIMITED.format("Concurrency(1, key='key')") + """
    @app.job(limits=[Rate(10, per=3600)])
    def hourly():
        note("hourly")
    """)  # fmt: skip
    jobs.hourly.enqueue_many(() for _ in range(10_000))
    jobs.limited.enqueue_many(("crowd", "a") for _ in range(5000))
    jobs.limited.enqueue("other key", "b")
    jobs.quick.enqueue("unlimited")
    master = project.start(workers=3)
    wait_for(lambda: waiting(project) == 9990 + 4999, timeout=60)
    project.wait_for("done")
    assert [each["value"] for each in project.wait_for("start", 2)] == ["crowd", "other key"]
    assert len(project.events("hourly")) == 10
    master.wait_until_idle()
    project.redis.config_resetstat()
    beats_pass(project, 10)
    assert not {"cmdstat_lmove", "cmdstat_rpush"} & project.redis.info("commandstats").keys()


@pytest.mark.parametrize("victim", ["worker", "tree"])
def test_a_permit_outlasts_many_ttls_and_is_freed_when_its_holder_is_killed(project, victim):
    jobs = project.define(LIMITED.format("Concurrency(1)"))
    holder = project.start("--max-crashes", 1, ttl=1)
    jobs.limited.enqueue("holder")
    [started] = project.wait_for("start")
    project.start(ttl=1)
    jobs.limited.enqueue("waiter")
    wait_for(lambda: waiting(project) == 1)
    beats_pass(project, 30)
    assert project.values("start") == ["holder"]
    os.kill(started["pid"], signal.SIGKILL) if victim == "worker" else holder.kill_tree()
    project.wait_for("start", 2)
    project.open_gate()
    wait_for(lambda: "waiter" in project.values("done"))


def test_waiters_start_in_order_spend_no_retry_and_keep_their_locks(project):
    jobs = project.define("""
        @app.job(limits=[Concurrency(1)], unique=Unique(), retries=0)
        def limited(value):
            gated([value, current_job().attempt])
    """)
    project.start(workers=2)
    for value in range(6):
        jobs.limited.enqueue(value)
        wait_for(lambda value=value: waiting(project) == value and project.events("start"))
    assert jobs.limited.enqueue_many((value,) for value in range(6)) == 0
    project.open_gate()
    project.wait_for("done", 6)
    assert project.values("start") == [[value, 1] for value in range(6)]
    wait_for(lambda: locks(project) == [])


def test_a_rate_holds_in_every_window_across_masters(project):
    jobs = project.define("""
        @app.job(limits=[Rate(5, per=0.4)])
        def limited():
            note("done")
    """)
    with project.server.client().monitor() as monitor:
        jobs.limited.enqueue_many(() for _ in range(25))
        project.start(workers=2), project.start(workers=2)
        project.wait_for("done", 25)
        project.redis.echo("end")
        starts = []
        while (command := monitor.next_command()["command"]) != "ECHO end":
            if command.startswith(f"ZADD {project.prefix}forkfetch:permits:"):
                starts.append(float(command.split()[-2]))
    assert len(starts) == 25
    assert min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) > 0.399


def test_a_rate_with_room_left_is_looked_at_again_when_its_next_permit_lapses(project):
    jobs = project.define(LIMITED.format("Rate(2, per=4, name='api')"))
    permits = "forkfetch:permits:rate/4s api"
    project.redis.zadd(permits, {"a": 1e10, "b": 1e10})
    jobs.limited.enqueue_many([()] * 3)
    master = project.start()
    wait_for(lambda: waiting(project) == 3)
    master.wait_until_idle().children("worker")[0].suspend()
    now = project.redis.time()[0]
    with project.redis.pipeline() as step:
        step.zadd(permits, {"a": 0, "b": now})
        step.zadd("forkfetch:limits", {"rate/4s api": 0}).execute()
    wait_for(project.queued)
    assert project.redis.zscore("forkfetch:limits", "rate/4s api") == now + 4


def test_a_name_shares_a_limit_and_a_job_takes_all_its_limits_or_none(project):
    jobs = project.define("""
        @app.job(limits=[Concurrency(1, name="left")])
        def left():
            gated("left", "left")
        @app.job(limits=[Concurrency(1, name="right")])
        def right():
            gated("right", "right")
        @app.job(limits=[Concurrency(1, name="left"), Rate(1, per=600), Concurrency(1, name="right")])
        def both():
            quick("both")
    """)
    project.start(workers=3)
    jobs.right.enqueue()
    project.wait_for("start")
    project.push("jobs.both")  # Workers compute the keys, so any producer is bound.
    wait_for(lambda: waiting(project) == 1)
    jobs.left.enqueue()
    project.wait_for("start", 2)
    project.open_gate("right")
    wait_for(lambda: project.redis.exists("forkfetch:waiting:concurrency left\ndefault"))
    project.open_gate("left")
    project.wait_for("done", 3)
    assert project.values("done") == ["right", "left", "both"]


@pytest.mark.parametrize("limit", ["Rate(50, per=3600)", "Rate(1, per=0.01)", "Rate(1, per=3600, key='value')", ""])
@pytest.mark.long
def test_a_deploy_that_changes_or_removes_a_limit_strands_nothing(project, limit):
    project.define(LIMITED.format("Rate(1, per=3600)")).limited.enqueue_many((n,) for n in range(10))
    project.open_gate()
    old = project.start(ttl=1)
    wait_for(lambda: waiting(project) == 9)
    old.stop()
    project.define(LIMITED.format(limit))
    project.start(ttl=1)
    project.wait_for("done", 10)
    assert sorted(project.values("done")) == list(range(10))


SLOW_HOUSEKEEPER = """
    from setproctitle import getproctitle
    if getproctitle().startswith("forkfetch: housekeeper"):
        wait_for_gate("never")
"""


def test_a_deploy_strands_nothing_even_if_the_old_housekeeper_never_ran(project):
    project.define(LIMITED.format("Rate(1, per=3600)") + SLOW_HOUSEKEEPER).limited.enqueue_many((n,) for n in range(3))
    project.open_gate()
    old = project.start("--no-preload", ttl=1)
    wait_for(lambda: waiting(project) == 2)
    old.stop()
    project.define(LIMITED.format(""))
    project.start(ttl=1)
    project.wait_for("done", 3)


def test_a_key_function_that_raises_is_an_ordinary_failure(project):
    jobs = project.define(LIMITED.format("Concurrency(1, key=lambda value, key: 1 / value)"))
    jobs.limited.enqueue(0)
    jobs.quick.enqueue()
    project.burst()
    assert [job["error_class"] for job in project.stored("retry")] == ["ZeroDivisionError"]
    assert len(project.events("done")) == 1


def test_a_key_puts_no_markup_into_a_waiters_payload(project):
    jobs = project.define(LIMITED.format("Concurrency(1, key='key')"))
    jobs.limited.enqueue_many([(0, "<script>")] * 2)
    project.start(workers=2)
    wait_for(lambda: waiting(project) == 1)
    assert b"<" not in project.redis.zrange("forkfetch:limits", 0, -1)[0]


def test_a_cancelled_waiter_is_gone_and_those_behind_it_run(project):
    jobs = project.define(LIMITED.format("Concurrency(1)"))
    project.start(workers=2)
    jobs.limited.enqueue(0)
    project.wait_for("start")
    cancelled, _ = jobs.limited.enqueue(1), jobs.limited.enqueue(2)
    wait_for(lambda: waiting(project) == 2)
    assert cancelled.cancel()
    project.open_gate()
    project.wait_for("done", 2)
    assert (project.values("done"), waiting(project)) == ([0, 2], 0)


def test_a_limit_is_never_exceeded_by_three_masters_whose_workers_are_killed(project):
    # The kernel frees a file lock when its holder dies, so a job that finds no free slot has broken the limit.
    jobs = project.define("""
        import fcntl

        @app.job(limits=[Concurrency(2)])
        def limited(n):
            for slot in range(2):
                with open(HERE / f"slot-{slot}", "w") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    note("start", slot)
                    time.sleep(0.02)
                    return note("done", n)
            note("exceeded")
    """)
    masters = [project.start("--max-crashes", 1000, workers=2, ttl=None) for _ in range(3)]
    for master in masters:
        master.wait_until_idle(2)
    jobs.limited.enqueue_many((n,) for n in range(200))
    chance = random.Random(4)
    for kill in range(1, 16):
        running = project.wait_for("start", 10 * kill)[-1]["pid"]
        workers = [worker for master in masters for worker in master.children("worker")]
        victims = [worker for worker in workers if worker.pid == running] if kill % 2 else workers
        for victim in chance.sample(victims, min(len(victims), 1)):
            victim.kill()
    wait_for(lambda: len(set(project.values("done"))) == 200, timeout=60)
    assert project.events("exceeded") == []
    assert set(project.values("start")) == {0, 1}
    assert sum(master.log.count("will run again") for master in masters) > 0


def test_unique_limited_cron_and_tracked_jobs_together_through_kill_9(project):
    jobs = project.define("""
        ALL = dict(unique=Unique(), limits=[Concurrency(2, name="db"), Rate(100, per=1)], result_ttl=60)

        @app.job(**ALL)
        def double(n: int) -> int:
            gated(n)
            return 2 * n

        @app.cron("* * * * * *", **ALL)
        def tick():
            gated("tick")
    """)
    handles = [jobs.double.enqueue(n) for n in range(5)]
    master = project.start(workers=3)
    wait_for(lambda: waiting(project) == 4, "three jobs and a tick to wait")
    assert sorted(handle.status() for handle in handles) == ["queued"] * 3 + ["running"] * 2
    master.kill_tree()

    master = project.start(workers=3)
    project.wait_for("start", 4)
    wait_for(lambda: waiting(project) == 4)
    assert [jobs.double.enqueue(n).jid for n in range(5)] == [handle.jid for handle in handles]
    assert len(locks(project)) == 6
    project.open_gate()
    assert [handle.result(30) for handle in handles] == [0, 2, 4, 6, 8]
    wait_for(lambda: project.values("done").count("tick") >= 2)
    assert sorted(value for value in project.values("done") if value != "tick") == list(range(5))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Concurrency(0),
        lambda: Concurrency(1, name=""),
        lambda: Rate(1.5, per=1),
        lambda: Rate(1, per=0),
        lambda: App().job(name="f", limits=Concurrency(1))(lambda: None),
        lambda: App().job(name="f", limits=[Unique()])(lambda: None),
        lambda: App().job(name="f", limits=[Concurrency(1, key=["id"])])(lambda id: None),
        lambda: App().job(name="f", limits=[Rate(1, per=1, key="idd")])(lambda id: None),
    ],
)
def test_mistakes_raise_at_decoration(make):
    with pytest.raises((ValueError, TypeError), match=r"must be|is not a parameter"):
        make()


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_waiter_on_another_masters_queue_gets_its_turn_before_the_backlog_ends(project, seconds):
    jobs = project.define(f"""
        @app.job(limits=[Concurrency(1, name="shared")])
        def bulk(n):
            note("start") if n == 0 else time.sleep({seconds})

        urgent = app.job(quick, name="urgent", queue="urgent", limits=[Concurrency(1, name="shared")])
    """)
    project.start("--queues", "urgent").wait_until_idle()
    jobs.bulk.enqueue_many((n,) for n in range(100_000))
    project.start("--queues", "default")
    project.wait_for("start")
    for count in range(1, 6):
        jobs.urgent.enqueue()
        project.wait_for("done", count)
    assert project.redis.llen("queue:default") > 0


def test_jobs_that_share_a_name_each_keep_to_their_own_size(project):
    jobs = project.define("""
        wide = app.job(noop, name="wide", limits=[Concurrency(5, name="db")])
        alone = app.job(quick, name="alone", limits=[Concurrency(1, name="db")])
    """)
    project.redis.zadd("forkfetch:permits:concurrency db", {"another worker's list": 1})
    for _ in range(20):
        jobs.wide.enqueue_many([()] * 9), jobs.alone.enqueue()
    project.start()
    with Admin(project.url) as admin:
        wait_for(lambda: len(admin.jobs("waiting", name="alone")) + len(project.events("done")) == 20)
    assert project.events("done") == []
    project.redis.delete("forkfetch:permits:concurrency db")
    make_due(project, "forkfetch:limits")
    project.wait_for("done", 20)


def test_a_job_that_is_never_called_spends_no_start_of_its_rate(project):
    jobs = project.define("""
        @app.job(limits=[Rate(1, per=3600)])
        def hourly(n: int):
            quick(n)
    """)
    project.push("jobs.hourly", "not a number")
    jobs.hourly.enqueue_many([(1,), (2,)])
    project.start()
    wait_for(lambda: waiting(project) + len(project.events("done")) == 2)
    assert project.values("done") == [1]


def test_a_woken_suspect_that_is_put_off_passes_its_room_on(project):
    jobs = project.define(LIMITED.format("Concurrency(1)"))
    project.start(workers=3).wait_until_idle(3)
    jobs.limited.enqueue("first")
    project.wait_for("start")
    project.push("jobs.limited", "suspect", crashes=2)
    wait_for(lambda: waiting(project) == 1)
    jobs.limited.enqueue("last")
    wait_for(lambda: waiting(project) == 2)
    project.push("jobs.gated", "another suspect", "never", crashes=2)
    project.wait_for("start", 2)
    project.open_gate()
    project.wait_for_stored("schedule")
    assert waiting(project) == 0


@pytest.mark.alone
@pytest.mark.parametrize("paused_first", [True, False])
def test_the_waiters_of_a_paused_queue_keep_no_other_from_its_permit(project, paused_first):
    jobs = project.define(LIMITED.format("Concurrency(1)"))
    project.start("--queues", "default", workers=2)
    jobs.limited.enqueue("first")
    project.wait_for("start")
    other = project.start("--queues", "other")
    jobs.limited.using(queue="other").enqueue_many((n,) for n in range(100))
    wait_for(lambda: project.redis.hget("forkfetch:waiting-counts", "other") == b"100")
    jobs.limited.enqueue("last")
    wait_for(lambda: waiting(project) == 1)
    assert other.stop() == 0
    if not paused_first:  # The longest waiter is woken, and nobody comes for it.
        project.open_gate()
        wait_for(lambda: project.queued("other"))
    with Admin(project.url) as admin:
        admin.pause("other")
        project.open_gate()
        assert project.wait_for("done", 2, timeout=1)[1]["value"] == "last"
        admin.resume("other")
    project.burst("--queues", "other")
    assert sorted(project.values("done")[2:]) == list(range(100))


@pytest.mark.parametrize("size", [10**9, sys.maxsize])
def test_a_limit_may_be_as_good_as_none(project, size):
    jobs = project.define(LIMITED.format(f"Concurrency({size}), Rate({size}, per=10**9)"))
    project.open_gate()
    jobs.limited.enqueue_many([(1,), (2,)])
    assert "Starting another" not in project.burst().log
    assert project.values("done") == [1, 2]


KEYED = """
    @app.job(limits=[Concurrency(1, key="key")], result_ttl=60)
    async def call(key, number):
        await asyncio.sleep(600)
"""


def start_with_a_waiter_behind_each_permit(project, keys):
    project.define(KEYED).call.enqueue_many((key, number) for number in range(2) for key in range(keys))
    master = project.start("--coroutines", keys + 100, "--shutdown-timeout", 0, "--reaper", "none", ttl=5)
    wait_for(lambda: waiting(project) == keys, "a waiter on each key", timeout=60)
    return master


@pytest.mark.long
def test_waiters_on_many_keys_cost_nothing_while_nothing_moves(project):
    start_with_a_waiter_behind_each_permit(project, 1500)
    project.redis.config_resetstat()
    beats_pass(project, 14)  # Longer than a limit with room would wait for its next look.
    by_waiters = {name: count for name, count in calls(project).items() if name not in ("hget", "hkeys")}
    assert sum(by_waiters.values()) < 1500, str(by_waiters)


@pytest.mark.long
def test_a_stop_frees_many_permits_in_short_scripts(project):
    master = start_with_a_waiter_behind_each_permit(project, 1500)
    with watching_scripts(project) as scripts:
        assert master.stop() == 0
    assert (len(project.queued()) + waiting(project), project.redis.keys("forkfetch:permits:*")) == (3000, [])
    assert most_in_a_script(scripts) < MOST_COMMANDS


@pytest.mark.long
def test_many_running_jobs_are_cancelled_in_short_scripts(project):
    jobs = project.define(KEYED)
    batch = jobs.app.batch(jobs.call.bind(key, 0) for key in range(3000))
    project.start("--coroutines", 3000, "--reaper", "none", ttl=None)
    wait_for(lambda: len(project.redis.keys("forkfetch:permits:*")) == 3000, timeout=60)
    with watching_scripts(project) as scripts:
        batch.cancel()
        assert batch.wait(60).state == "cancelled"
    assert not any(words == ["HGETALL", project.prefix + "forkfetch:cancelling"] for each in scripts for words in each)
    assert most_in_a_script(scripts) < MOST_COMMANDS
    assert project.redis.keys("forkfetch:permits:*") == []


@pytest.mark.long
@pytest.mark.parametrize("fair_by", [None, "tenant"])
def test_rates_that_open_together_are_woken_in_short_scripts(project, fair_by):
    jobs = project.define(f"""
        @app.job(limits=[Rate(150, per=3600, key="tenant")], result_ttl=60, fair_by={fair_by!r})
        async def call(tenant, number): ...
    """)
    jobs.call.enqueue_many((tenant, number) for number in range(300) for tenant in range(20))
    master = project.start("--coroutines", 200, "--reaper", "none")
    wait_for(lambda: waiting(project) == 3000, timeout=60)
    assert master.stop() == 0
    project.redis.delete(*project.redis.keys("forkfetch:permits:*"))
    make_due(project, "forkfetch:limits")
    with watching_scripts(project) as scripts:
        project.start("--queues", "spare", "--reaper", "none")
        wait_for(lambda: waiting(project) == 0)
    assert most_in_a_script(scripts, "RPUSH", "LPUSH") <= 200
    assert most_in_a_script(scripts) < MOST_COMMANDS
