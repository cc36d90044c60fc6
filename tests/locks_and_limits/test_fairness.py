"""Limits are fair and steady: to their waiters, through deploys, and beside queues that nobody serves."""

import os
import signal
from itertools import permutations

import pytest

from forkfetch import App, Concurrency, Rate
from forkfetch.admin import Admin
from forkfetch.protocol import registry
from forkfetch.protocol.exchange import NOT_ADMITTED, SIDE_BY_SIDE, Fetch, script_for
from forkfetch.protocol.limits import wake_due
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.protocol.session_client import SessionClient
from forkfetch.protocol.sessions import Session
from forkfetch.redis import Connection, address
from harness.waiting import wait_for
from tests.support.state import make_due, waiting

WORKERS = {"one at a time": (), "threads": ("--threads", 10), "coroutines": ("--coroutines", 10)}


def limits_of(*rules):
    job = App().job(name="call", limits=rules)(lambda user, team: None)
    return {limit.id: limit.size for limit in job._definition.limits_for(((7, 7), {}))}


def test_a_limit_is_the_same_whatever_stands_beside_it():
    def by_team(user, team):
        return team

    keys = [None, "user", "team", ("user", "team"), by_team, lambda user, team: user % 8, lambda user, team: abs(team)]
    rules = [Rate(size, per=60, key=key) for size, key in enumerate(keys, 1)] + [Concurrency(3), Rate(3, per=1)]
    assert len(limits_of(*rules)) == len(rules)
    for first, second in permutations(rules, 2):
        assert limits_of(first, second) == limits_of(first) | limits_of(second)
    assert limits_of(Rate(3, per=60)).keys() == limits_of(Rate(4, per=60)).keys()


def test_limits_that_count_the_same_jobs_are_one_and_look_alike_functions_are_not():
    assert list(limits_of(Concurrency(5), Concurrency(2)).values()) == [2]
    rules = Concurrency(5, key=lambda user, team: user // 1), Concurrency(2, key=lambda user, team: user * 1)
    assert limits_of(*rules) == limits_of(*rules[::-1]) and len(limits_of(*rules)) == 2


def test_a_rate_stays_spent_when_a_limit_is_put_in_front_of_it(project):
    source = "call = app.job(quick, name='call', limits=[{}Rate(3, per=3600)])"
    project.define(source.format("")).call.enqueue_many([(1,), (2,), (3,)])
    project.burst()
    project.define(source.format("Concurrency(2), Rate(9, per=3600, key='value'), ")).call.enqueue(4)
    project.start()
    wait_for(lambda: waiting(project) or len(project.events("done")) > 3)
    assert project.values("done") == [1, 2, 3]


@pytest.mark.parametrize("kind", WORKERS)
@pytest.mark.parametrize(
    "options",
    [
        "limits=[Concurrency(1, key='key')]",
        pytest.param("limits=[Concurrency(1, key='key')], fair_by='key'", marks=pytest.mark.long),
        pytest.param("limits=[Rate(1, per=0.005, key='key'), Concurrency(1, key='key')]", marks=pytest.mark.long),
    ],
)
def test_a_keys_jobs_run_in_order_under_a_limit_of_one(project, kind, options):
    jobs = project.define(f"""
        @app.job({options})
        {"async " * (kind == "coroutines")}def step(key, number):
            note("start", [key, number])
            time.sleep(0.001)
    """)
    jobs.step.enqueue_many((key, number) for number in range(100) for key in range(3))
    master = project.start(*WORKERS[kind], workers=3)
    project.wait_for("start", 300)
    for key in range(3):
        assert [number for each, number in project.values("start") if each == key] == list(range(100))
    assert (master.stop(), project.leftovers()) == (0, [])


HELD_UP = """
    @app.job(limits=[{}])
    async def step(key, number):
        note("start", [key, number])
        await asyncio.sleep(600)
"""
BY_NAME, BY_FUNCTION = "Concurrency(1, key='key')", "Concurrency(999), Concurrency(1, key=lambda key, number: key)"


@pytest.mark.parametrize(
    ("how", "limits"),
    [
        ("stop", BY_NAME),
        ("stop", BY_FUNCTION),
        pytest.param("dead worker", BY_NAME, marks=pytest.mark.long),
        pytest.param("dead master", BY_NAME, marks=pytest.mark.long),
        pytest.param("dead master", BY_FUNCTION, marks=pytest.mark.long),
    ],
)
def test_no_waiter_overtakes_any_of_hundreds_of_interrupted_jobs(project, how, limits):
    keys, flags = 250, ("--coroutines", 300, "--shutdown-timeout", 0)
    step = project.define(HELD_UP.format(limits)).step
    step.enqueue_many((key, 0) for key in range(keys))
    master = project.start(*flags)
    worker = project.wait_for("start", keys)[0]["pid"]
    step.enqueue_many((key, 1) for key in range(keys))
    wait_for(lambda: waiting(project) == keys)
    if how == "dead worker":
        os.kill(worker, signal.SIGKILL)
    else:
        master.stop() if how == "stop" else master.kill_tree()
        project.start(*flags)
    project.wait_for("start", 2 * keys)
    assert sorted(project.values("start")[keys:]) == [[key, 0] for key in range(keys)]


@pytest.mark.parametrize("limits", [BY_NAME, BY_FUNCTION])
def test_an_interrupted_job_that_has_just_been_fetched_after_a_long_stop_is_not_taken_for_lost(project, limits):
    step = project.define(HELD_UP.format(limits)).step
    step.enqueue_many([(0, 0), (0, 1)])
    master = project.start("--coroutines", 2, "--shutdown-timeout", 0)
    wait_for(lambda: project.events("start") and waiting(project))
    assert master.stop() == 0
    [lines] = project.redis.keys("forkfetch:waiting-queues:*")
    project.redis.zadd(lines, {"default": 1})  # Long awaited.
    make_due(project, "forkfetch:limits")
    with Connection(address.parse(project.url), timeout=30) as connection:
        registry.beat(connection, "next", registry.Entry(), (0, 0), (0, 0), {})
        session = Session(connection.keys, "next", "1", ["default"])
        client = SessionClient(session, script_for(PayloadLimits()), PayloadLimits())
        client.open(connection, (), (), ())
        fetch = Fetch(session.prefix().encode(), [b"default"], 1, admits=True)
        assert client.send(connection, client.next_exchange(SIDE_BY_SIDE, fetch)).admitted == NOT_ADMITTED
        wake_due(connection)
    assert (project.queued(), waiting(project)) == ([], 1)


SHARED = """
    @app.job(limits=[{}])
    def call(value, gate=None):
        note("start", value)
        if gate:
            wait_for_gate(gate)
"""


def with_waiters(project, limit, *values):
    """A job has the limit of one, these wait for it, and no master runs any more. Returns the jobs."""
    jobs = project.define(SHARED.format(limit))
    project.redis.zadd(permits_of(jobs), {"another worker": 4e9})
    master = project.start()
    jobs.call.enqueue_many((value,) for value in values)
    wait_for(lambda: waiting(project) == len(values))
    assert master.stop() == 0
    return jobs


def permits_of(jobs):
    return "forkfetch:permits:" + jobs.call._definition.limits_for((("any",), {}))[0].id


def wake_the_first(project, jobs):
    master = project.start("--queues", "spare")
    project.redis.delete(permits_of(jobs))
    make_due(project, "forkfetch:limits")
    wait_for(project.queued, "a waiter to be woken")
    return master


@pytest.mark.parametrize("kind", ["one at a time", "threads"])
@pytest.mark.parametrize("limit", ["Concurrency(1)", "Rate(1, per=0.05)", "Concurrency(1, key=lambda value, gate: 0)"])
@pytest.mark.long
def test_a_newcomer_that_is_fetched_before_a_woken_waiter_still_starts_after_it(project, limit, kind):
    jobs = with_waiters(project, limit, "woken")
    wake_the_first(project, jobs)
    jobs.call.enqueue("newcomer")
    project.redis.lmove("queue:default", "queue:default", "LEFT", "RIGHT")
    project.start(*WORKERS[kind])
    project.wait_for("start", 2)
    assert project.values("start") == ["woken", "newcomer"]


def test_the_waiters_of_two_queues_start_in_the_order_that_they_waited(project):
    jobs = project.define(SHARED.format("Concurrency(1)"))
    project.start("--queues", "default,other", workers=2)
    jobs.call.enqueue(0, "open")
    project.wait_for("start")
    for number, queue in enumerate(["default", "default", "other", "default", "other", "other", "default"], 1):
        jobs.call.using(queue=queue).enqueue(number)
        wait_for(lambda number=number: sum(map(int, project.redis.hvals("forkfetch:waiting-counts"))) == number)
    project.open_gate()
    project.wait_for("start", 8)
    assert project.values("start") == list(range(8))


@pytest.mark.parametrize("why", ["stopped", "paused", "busy"])
@pytest.mark.parametrize("limit", ["Concurrency(2)", pytest.param("Rate(2, per=0.05)", marks=pytest.mark.long)])
def test_a_queue_that_nobody_serves_holds_up_no_other_and_keeps_its_order(project, limit, why):
    jobs = project.define(SHARED.format(limit))
    project.redis.zadd(permits_of(jobs), {"one": 4e9, "another": 4e9})
    bulk = project.start("--queues", "default")
    jobs.call.enqueue_many((number,) for number in range(40))
    wait_for(lambda: waiting(project) == 40)
    project.start("--queues", "web")
    jobs.call.using(queue="web").enqueue_many([("web",)] * 10)
    wait_for(lambda: project.redis.hget("forkfetch:waiting-counts", "web") == b"10")
    with Admin(project.url) as admin:
        if why == "busy":
            jobs.gated.enqueue("busy")
            project.wait_for("start")
        else:
            bulk.stop() if why == "stopped" else admin.pause("default")
        project.redis.delete(permits_of(jobs))
        make_due(project, "forkfetch:limits")
        wait_for(lambda: project.values("start").count("web") == 10, "the healthy queue's jobs", timeout=4.5)
        wait_for(lambda: waiting(project) == 38, "two of the others to be woken, and no more")
        project.open_gate(), admin.resume("default")
    if why == "stopped":
        project.start("--queues", "default")
    wait_for(lambda: 39 in project.values("start"))
    order = [value for value in project.values("start") if type(value) is int]
    assert all(abs(number - position) <= 1 for position, number in enumerate(order))


def test_permits_that_a_queues_one_worker_cannot_use_go_to_another_queue(project):
    jobs = project.define("""
        bulk = app.job(lambda: time.sleep(0.02), name="bulk", limits=[Concurrency(5, name="api")])
        web = app.job(quick, name="web", queue="web", limits=[Concurrency(5, name="api")])
    """)
    project.redis.zadd("forkfetch:permits:concurrency api", dict.fromkeys("abcde", 0))
    jobs.bulk.enqueue_many([()] * 600)
    project.start("--queues", "default"), project.start("--queues", "web")
    wait_for(lambda: waiting(project) == 600)
    jobs.web.enqueue_many([()] * 10)
    project.redis.delete("forkfetch:permits:concurrency api")
    make_due(project, "forkfetch:limits")
    project.wait_for("done", 10)
    assert waiting(project) > 100


@pytest.mark.parametrize("how", ["cancelled", "lost"])
def test_the_room_of_a_woken_waiter_that_never_comes_goes_to_the_next(project, how):
    jobs = with_waiters(project, "Concurrency(1)", "first", "second")
    wake_the_first(project, jobs)
    if how == "cancelled":
        assert jobs.app.handle(project.queued()[0]["jid"]).cancel()
    else:
        project.redis.delete("queue:default")
        project.redis.zadd("forkfetch:waiting-queues:concurrency jobs.call()", {"default": 1})  # Long awaited.
        make_due(project, "forkfetch:limits")
    wait_for(lambda: [job["args"] for job in project.queued()] == [["second"]], "the next to be woken", timeout=3)
    project.burst()
    assert project.redis.keys("forkfetch:*tickets:*") == project.redis.keys("forkfetch:waiting*") == []


@pytest.mark.long
def test_waiters_that_a_deploy_has_judged_anew_stay_ahead_of_a_backlog(project):
    with_waiters(project, "Rate(1, per=3600)", *range(250))
    jobs = project.define(SHARED.format("Rate(1, per=3600, key='value')"))
    project.start("--queues", "spare")
    jobs.call.enqueue_many([("newcomer",)] * 5)
    wait_for(lambda: waiting(project) < 250)
    assert [job["args"][0] for job in project.queued()] == [*range(100), *["newcomer"] * 5]
    project.start()
    project.wait_for("start", 251)
    assert [value for value in project.values("start") if value != "newcomer"] == list(range(250))


def test_a_key_of_none_is_one_shared_key(project):
    project.define(SHARED.format("Rate(1, per=3600, key='gate')")).call.enqueue_many([(1,), (2,)])
    project.start()
    wait_for(lambda: waiting(project) == 1 and project.values("start") == [1])
