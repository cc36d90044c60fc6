"""Jobs that wait on a limit take turns as they do in a queue."""

import pytest

from harness.waiting import wait_for
from tests.support.state import locks, make_due, waiting

SHARED = """
    @app.job(fair_by="tenant", limits=[Concurrency({}, name="api")])
    def call(tenant, label=None, gate=None):
        note("start", label or tenant)
        if gate:
            wait_for_gate(gate)
"""


def hold_the_limit(project, jobs, *flags):
    jobs.call.enqueue("holder", gate="open")
    master = project.start(*flags, workers=2)
    project.wait_for("start")
    return master


def test_waiters_go_by_priority_and_then_by_turns(project, admin, flags):
    jobs = project.define(SHARED.format(1))
    master = hold_the_limit(project, jobs, *flags)
    for count, (tenant, priority) in enumerate(
        [("low", -1), *[("noisy", 0)] * 6, (None, 0), ("quiet", 0), ("high", 1)], 1
    ):
        jobs.call.using(priority=priority).enqueue(tenant, tenant or "plain")
        wait_for(lambda count=count: waiting(project) == count, "it to wait")
    [queue], [limit] = admin.status().queues, admin.limits()
    assert (queue.waiting, limit.waiting, len(admin.jobs("waiting")), queue.largest_keys[0].waiting) == (10, 10, 10, 6)
    project.open_gate()
    project.wait_for("start", 11)
    _, high, *middle, low = project.values("start")
    assert (high, sorted(middle[:3]), middle[3:], low) == ("high", ["noisy", "plain", "quiet"], ["noisy"] * 5, "low")
    assert master.stop() == 0
    assert project.leftovers() == []


def test_a_quiet_tenant_runs_at_its_turn_behind_a_noisy_ones_waiters_on_a_shared_rate(project, flags):
    jobs = project.define("""
        @app.job(fair_by="tenant", limits=[Concurrency(2, key="tenant"), Rate(5, per=0.5, name="api")])
        def call(tenant):
            note("start", tenant)
    """)
    jobs.call.enqueue_many([("noisy",)] * 300)
    project.start(*flags, workers=2)
    wait_for(lambda: waiting(project) > 60, "the noisy jobs to wait")
    jobs.call.enqueue("quiet")
    before = len(project.events("start"))
    wait_for(lambda: "quiet" in project.values("start"), "the quiet job")
    assert project.values("start").index("quiet") - before <= 10


def test_newcomers_do_not_take_the_room_from_waiters(project):
    jobs = project.define(SHARED.format(1))
    hold_the_limit(project, jobs)
    jobs.call.enqueue("quiet")
    wait_for(lambda: waiting(project) == 1)
    jobs.call.enqueue_many([("noisy",)] * 2000)
    project.open_gate()
    wait_for(lambda: "quiet" in project.values("start"), "the quiet job")
    assert project.values("start").index("quiet") <= 3


@pytest.mark.long
@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_waiters_that_are_removed_leave_nothing_of_their_keys(project, admin, how):
    jobs = project.define(SHARED.format(1).replace("limits=", "result_ttl=60, unique=Unique(), limits="))
    master = hold_the_limit(project, jobs, "--reaper-interval", 0.05)
    handles = [jobs.call.enqueue(tenant, label) for tenant in "ab" for label in "xy"]
    wait_for(lambda: waiting(project) == 4)
    assert len(locks(project)) == 5
    if how == "cancel":
        assert all(handle.cancel() for handle in handles)
    else:
        assert admin.delete(admin.jobs("waiting")).done == 4
    assert (admin.status().queues[0].largest_keys, project.redis.keys("forkfetch:waiting[:-][^q]*")) == ((), [])
    project.open_gate()
    wait_for(lambda: not project.redis.exists("forkfetch:limits"), "the limit to be looked at")
    assert master.stop() == 0
    assert (project.values("start"), project.leftovers()) == (["holder"], [])


@pytest.mark.long
def test_waiters_in_every_lane_follow_a_limit_that_a_deploy_removes(project):
    source = '@app.job(fair_by="tenant", limits=[{}])\ndef call(tenant): note("done", tenant)'
    jobs = project.define(source.format("Rate(1, per=3600)"))
    jobs.call.enqueue_many((number % 45 or None,) for number in range(136))
    master = project.start(ttl=1)
    wait_for(lambda: waiting(project) == 135)
    assert master.stop() == 0
    project.define(source.format(""))
    project.start(ttl=1)
    project.wait_for("done", 136)
    wait_for(lambda: not project.redis.keys("forkfetch:waiting*") and not project.redis.keys("*lane*"))


@pytest.mark.parametrize("fair_by", ["tenant", None])
def test_a_job_that_is_requeued_to_the_front_is_ahead_of_its_limits_waiters_too(project, fair_by):
    jobs = project.define(f"""
        @app.job(fair_by={fair_by!r}, limits=[Concurrency(1)])
        def call(tenant, number):
            if number == 0 and not (HERE / "gate-open").exists():
                raise Requeue(600, front=True)
            gated(number)
    """)
    jobs.call.enqueue("a", 0)
    project.start(workers=2)
    project.wait_for_stored("schedule")
    jobs.call.enqueue_many(("a", number) for number in range(1, 30))
    wait_for(lambda: waiting(project) == 28)
    make_due(project, "schedule")
    wait_for(lambda: waiting(project) == 29)
    project.open_gate()
    assert project.wait_for("start", 2)[1]["value"] == 0


def test_members_keep_their_order_among_waiters_and_one_that_is_interrupted_stays_first(project, flags):
    jobs = project.define(SHARED.format(1))
    jobs.app.batch(jobs.call.bind("a", number, "open") for number in range(1, 251))
    master = project.start("--shutdown-timeout", 0, *flags, workers=2)
    wait_for(lambda: waiting(project) == 249)
    [first] = project.wait_for("start")
    assert master.stop() == 0
    project.open_gate()
    project.burst(*flags)
    order = project.values("start")[1:]
    assert order.index(first["value"]) < 5  # Those that were woken as it stopped may swap.
    assert order[5:] == list(range(6, 251))


@pytest.mark.long
@pytest.mark.parametrize("priority", [0, 5])
def test_turns_and_each_keys_order_hold_while_a_backlog_moves_between_two_shared_limits(project, flags, priority):
    jobs = project.define("""
        @app.job(fair_by="tenant", limits=[Concurrency(3, name="connections"), Rate(10, per=0.5, name="api")])
        def call(tenant, number):
            note("start", [tenant, number])
            time.sleep(0.1)
    """)
    jobs.call.enqueue_many(("noisy", number) for number in range(5000))
    project.start(*flags, "--prefetch", 5, workers=4)  # What one worker has fetched may be passed by another's.
    project.wait_for("start", 20)
    for number in range(5):
        jobs.call.using(priority=priority).enqueue("quiet", number)
        before = len(project.events("start"))
        wait_for(lambda number=number: ["quiet", number] in project.values("start"), "the quiet job")
        assert project.values("start").index(["quiet", number]) - before <= 20
    assert all(number < position + 50 for position, (_, number) in enumerate(project.values("start")))


def test_waiters_that_no_worker_comes_for_keep_no_higher_priority_from_the_room(project):
    jobs = project.define(SHARED.format(1))
    hold_the_limit(project, jobs, "--queues", "default")
    jobs.call.using(priority=-5).enqueue_many([("low",)] * 500)
    wait_for(lambda: waiting(project) == 500)
    jobs.gated.enqueue_many([("busy", "first"), ("busy", "second"), ("busy", "never")])
    project.wait_for("start", 2)
    project.open_gate()
    project.wait_for("start", 3)
    jobs.call.using(priority=5).enqueue("high")
    project.open_gate("first")
    assert project.wait_for("start", 4)[3]["value"] == "high"


def test_waiters_of_a_paused_queue_keep_their_order(project, admin):
    jobs = project.define(SHARED.format(1))
    hold_the_limit(project, jobs)
    jobs.call.enqueue_many(("a", number) for number in range(1, 31))
    wait_for(lambda: waiting(project) == 30)
    admin.pause("default")
    project.open_gate()
    wait_for(lambda: waiting(project) == 29)
    jobs.call.enqueue("a", 31)
    admin.resume("default")
    project.wait_for("start", 32)
    assert project.values("start")[1:] == list(range(1, 32))


@pytest.mark.parametrize("newer", [[], [4, 5]], ids=["alone", "before a backlog"])
def test_waiters_that_are_woken_one_by_one_stay_in_order_until_a_worker_comes(project, admin, newer):
    jobs = project.define(SHARED.format(1))
    hold_the_limit(project, jobs)
    jobs.call.enqueue_many(("a", number) for number in (1, 2, 3))
    wait_for(lambda: waiting(project) == 3)
    jobs.gated.using(priority=1).enqueue_many([("busy", "never")] * 2)
    project.wait_for("start", 2)
    jobs.call.enqueue_many(("a", number) for number in newer)
    project.open_gate()
    wait_for(lambda: waiting(project) == 2)
    assert [job.args[1] for job in admin.page("queued").jobs] == [1, *newer]
    project.open_gate("never")
    wait_for(lambda: len(project.events("start")) == 6 + len(newer))
    assert project.values("start")[3:] == [1, 2, 3, *newer]


def test_an_overdue_debounced_call_is_not_held_up_by_the_waiters_that_it_is_ahead_of(project):
    jobs = project.define(SHARED.format(1) + """
    @app.job(fair_by="tenant", unique=Debounce(0.01, key="tenant", max_wait=0.01), limits=[Concurrency(1, name="api")])
    def debounced(tenant, label):
        note("start", label)
    """)  # fmt: skip
    hold_the_limit(project, jobs)
    for count, (job, label) in zip(
        (1, 2, 2), [(jobs.debounced, "old"), (jobs.call, "other"), (jobs.debounced, "new")], strict=True
    ):
        job.enqueue("a", label)
        wait_for(lambda count=count: waiting(project) == count, "it to wait")
    project.open_gate()
    project.wait_for("start", 3)
    assert project.values("start") == ["holder", "new", "other"]
