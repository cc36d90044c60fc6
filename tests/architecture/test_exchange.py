"""What a worker's round trips carry, and what happens to that when the worker is slow or dies."""

import json
import os
import signal
from random import Random

import pytest

from forkfetch.protocol import registry
from forkfetch.protocol.exchange import NO_FETCH_YET, SIDE_BY_SIDE, Fetch, Settled, script_for
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.protocol.policy import fetch_span_ns
from forkfetch.protocol.registry import Counts, Entry
from forkfetch.protocol.session_client import SessionClient
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis.errors import Refused
from forkfetch.system._table import Cursor
from forkfetch.system.shared_state import WorkerSlot
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import locks, record_states, waiting

TRACKED = """
    @app.job(result_ttl=60, unique=Unique())
    def double(n, size=0):
        note("done", n)
        return "x" * size or 2 * n
"""


def exchanges(project):
    """Each one checks its session's fence once. Nothing else does, except under --burst."""
    return project.redis.info("commandstats")["cmdstat_sismember"]["calls"]


def open_session(connection, limits):
    registry.beat(connection, "master", Entry(ttl=600), Counts(), Counts(), {"busy": 0})
    client = SessionClient(Session(connection.keys, "master", "1", ["default"]), script_for(limits), limits)
    client.open(connection, (), (), ())
    return client


def drain(project, count, *flags):
    master = project.start(*flags)
    project.wait_for("done", count)
    master.wait_until_idle()
    return master


@pytest.mark.parametrize("prefetch", [1, 256])
@pytest.mark.parametrize(
    "limit", ["Concurrency(5)", "Concurrency(5, key='tenant')", "Rate(999, per=60, key=('tenant', 'n'))"]
)
def test_a_job_with_a_result_and_a_limit_takes_at_most_one_round_trip(project, limit, prefetch):
    jobs = project.define(f"""
        @app.job(result_ttl=60, limits=[{limit}])
        def both(n, tenant):
            note("done")
            return n
    """)
    handles = [jobs.both.enqueue(n, f"t{n}") if n % 2 else jobs.both.enqueue(n, tenant=n) for n in range(200)]
    master = drain(project, 200, "--prefetch", prefetch)
    assert exchanges(project) <= 200 + 3  # The last finds nothing, as do any that a waking worker makes.
    assert [handle.result(0) for handle in handles] == list(range(200))
    assert master.stop() == 0
    assert [key for key in project.leftovers() if "permits:rate" not in key] == []


def test_many_short_jobs_share_one(project):
    jobs = project.define("both = app.job(quick, name='both', result_ttl=60, limits=[Concurrency(1)], unique=Unique())")
    jobs.both.enqueue_many((n,) for n in range(1000))
    drain(project, 1000)
    assert exchanges(project) < 500
    assert locks(project) == []


@pytest.mark.parametrize("maxmemory", [0, 1], ids=["with room", "full"])
def test_an_exchange_removes_just_the_jobs_that_are_done(project, server, maxmemory):
    """Wherever they are: the master may have removed some, and others may not have run."""
    connection, random = connect(server.url), Random(1)
    client = open_session(connection, PayloadLimits())
    place, no_fetch = client.session.place(0), Fetch(client.session.prefix().encode(), (), 0, admits=False)
    key = place.key.removeprefix(project.prefix)
    for _ in range(300):
        fetched = [b"%d" % n for n in range(random.randint(1, 12))]
        held = [job for job in fetched if random.random() < 0.9]
        done = [job for job in fetched[: random.randint(1, 14)] if random.random() < 0.9]
        project.redis.config_set("maxmemory", 0)
        project.redis.delete(key)
        for job in held:
            project.redis.lpush(key, job)
        project.redis.config_set("maxmemory", maxmemory)
        parts = {"is_all_done": True} if done == fetched else {"settled": [Settled(place, done, (), ())]}
        assert client.send(connection, client.next_exchange(b"default", no_fetch, **parts))
        assert ListReader().of_fetch(connection, place)[::-1] == [job for job in held if job not in done]
    connection.close()


@pytest.mark.parametrize("last_queue, room", [(NO_FETCH_YET, None), (SIDE_BY_SIDE, {"c": 0, "t": 2})])
def test_an_exchange_that_failed_part_way_is_not_made_again(project, server, last_queue, room):
    """Its sender cannot know that, if the reply is lost."""
    connection = connect(server.url)
    client = open_session(connection, PayloadLimits(max_bytes=10))
    project.redis.lpush("queue:default", "small", "x" * 2_000_000)
    for nowhere_to_set_aside in ("dead", "schedule", "retry"):
        project.redis.set(nowhere_to_set_aside, "")
    sent = client.next_exchange(last_queue, Fetch(client.session.prefix().encode(), [b"default"], 2, False, room))
    with pytest.raises(Refused, match="WRONGTYPE"):
        client.send(connection, sent)
    client.is_open = True
    assert client.send(connection, sent) is None
    assert project.redis.llen(client.session.place(0).key.removeprefix(project.prefix)) == 2
    connection.close()


KEYS = ["a", "", 'quo"te', "sla/sh", "é", "<b>", "x" * 62, "x" * 63, "\x7f", 7, -7, 0, 7.5, 2**53 + 1, 10**14]
KEYS += [10**14 - 1, True, False, None, [1], {"b": 1, "a": 2}]


@pytest.mark.parametrize("annotation", ["", ": float"])
def test_a_fetch_and_a_worker_agree_on_every_key(project, annotation):
    """Each key lets one job through, whether its fetch or its worker admits it, and one admission spends one start."""
    jobs = project.define(f"""
        @app.job(limits=[Rate(1, per=600, key="key")])
        def limited(key{annotation}):
            note("done", key)
    """)
    keys = [7, 7.5] if annotation else KEYS
    for key in keys:
        jobs.limited.enqueue(key)
        payload = {"args": [key], "class": "jobs.limited", "jid": "a"}  # In an order that no fetch looks into.
        project.redis.lpush("queue:default", json.dumps(payload))
    project.start("--prefetch", 1)
    wait_for(lambda: waiting(project) + len(project.events("done")) == 2 * len(keys))
    assert project.values("done") == keys


def test_a_job_that_its_fetch_admitted_wrongly_spends_no_second_start_of_its_rate(project):
    jobs = project.define("""
        @app.job(limits=[Rate(1, per=600), Concurrency(1, key="price")])
        def limited(price: float):
            quick(price)
    """)
    project.push("jobs.limited", 7)  # To the worker its key is 7.0.
    project.start()
    project.wait_for("done")
    jobs.limited.enqueue(8)
    wait_for(lambda: waiting(project) == 1)
    assert project.redis.keys("forkfetch:permits:concurrency*") == []


def test_arguments_cannot_pass_for_the_fields_that_a_fetch_reads(project):
    jobs = project.define(TRACKED + "    echo = app.job(quick, name='echo', result_ttl=60)")
    other = jobs.double.using(queue="unserved").enqueue(1)
    fields = {"class": "jobs.double", "jid": other.jid, "retry": 1, "created_at": 1, "enqueued_at": 1, "result_ttl": 1}
    handles = [jobs.echo.enqueue(fields), jobs.echo.enqueue(value=fields)]
    for last in ({"args": [fields]}, {"args": [1], "meta": fields}):
        project.redis.lpush("queue:default", json.dumps({"class": "echo", "jid": "a", **last}, separators=",:"))
    project.burst("--queues", "default")
    assert [handle.status() for handle in (*handles, jobs.app.handle("a"), other)] == ["succeeded"] * 3 + ["queued"]


def test_a_job_whose_arguments_are_corrupt_is_not_left_running(project):
    handle = project.define("echo = app.job(quick, name='echo', result_ttl=60)").echo.enqueue(1)
    project.redis.lset("queue:default", 0, project.redis.lindex("queue:default", 0).replace(b"[1]", b"[1"))
    project.burst()
    assert (handle.status(), project.redis.zcard("dead")) == ("dead", 1)


@pytest.mark.parametrize("prefetch", [1, 256])
def test_no_name_and_no_junk_trips_a_fetch(project, prefetch):
    names = ['a"b', 'a"c', "a\\", "a\tb\n", "a", "é\0", "%s[", '"']
    jobs = project.define(f"""
        for name in {names!r}:
            app.job(lambda key=1: current_job().name, name=name, result_ttl=60, limits=[Rate(9, per=1, key="key")])
    """)
    junk = [b"", b'"args":7}', b'"jid":"\xff","args":["\xff"]}', b'"jid":"a","args":[1e999],"waiting_on":"\xff"}']
    junk += [b'"jid":"b","args":' + b"[" * 5000, b'"jid":"c","args":[1],"kwargs":[1],"result_ttl":-1}']
    junk += [b'"jid":"d","args":[1],"meta":NaN}']  # Lua reads this, and Python does not.
    project.redis.lpush("queue:default", *(b'{"class":"a",' + rest for rest in junk))
    handles = [jobs.app.enqueue(name, args=[1]) for name in names * 2]
    master = project.burst("--prefetch", prefetch)
    assert [handle.result(0) for handle in handles] == names * 2
    assert project.redis.zcard("dead") == len(junk) and "Redis refuses" not in master.log
    assert "running" not in record_states(project).values()


def test_a_permit_is_freed_before_a_job_that_does_not_need_it_starts(project):
    jobs = project.define("""
        import redis
        limited = app.job(noop, name="limited", limits=[Concurrency(1)])
        look = app.job(lambda: quick(redis.from_url(os.environ["REDIS_URL"]).keys("*permits*") != []), name="look")
    """)
    jobs.noop.enqueue_many([()] * 1000)
    for _ in range(20):
        jobs.limited.enqueue(), jobs.look.enqueue()
    project.burst()
    assert project.values("done") == [False] * 20


def test_results_do_not_wait_for_a_slow_job_and_those_behind_it_are_queued_again(project):
    jobs = project.define(TRACKED)
    jobs.double.enqueue_many((-n,) for n in range(1, 512))
    before = [jobs.double.enqueue(n) for n in range(5)]
    jobs.gated.enqueue()
    behind = [jobs.double.enqueue(n) for n in range(5, 10)]
    project.start()
    project.wait_for("start")
    assert [handle.result(30) for handle in before] == [0, 2, 4, 6, 8]
    wait_for(lambda: [handle.status() for handle in behind] == ["queued"] * 5)
    assert sorted(locks(project)) == sorted(handle.jid for handle in behind)


@pytest.mark.single_server
def test_jobs_that_a_worker_gives_back_itself_are_queued_again(project):
    longest_span = fetch_span_ns(10**9) / 1e9
    jobs = project.define(f"""{TRACKED}
    import redis

    @app.job
    def pause():
        redis.from_url(os.environ["REDIS_URL"]).sadd("forkfetch:paused", "default")
        time.sleep({2 * longest_span})
    """)
    jobs.double.enqueue_many((-n,) for n in range(1, 512))
    jobs.pause.enqueue()
    behind = [jobs.double.enqueue(n) for n in range(5)]
    drain(project, 511)
    assert [handle.status() for handle in behind] == ["queued"] * 5


@pytest.mark.parametrize("size", [0, 100_000, 500_000], ids=["small", "filling the table", "larger than it"])
def test_a_workers_death_repeats_no_job_whose_result_it_held(project, size):
    jobs = project.define(TRACKED + "    die = app.job(lambda: os.kill(os.getpid(), signal.SIGKILL), name='die')")
    handles = []
    for n in range(40):
        handles.append(jobs.double.enqueue(n, size if n > 30 else 0))
        if n in (20, 38):
            jobs.die.enqueue()
    project.burst("--max-crashes", 1)
    assert project.values("done") == list(range(40))
    assert [handle.result(0) for handle in handles] == ["x" * size or 2 * n if n > 30 else 2 * n for n in range(40)]
    assert project.leftovers() == []


def test_results_that_are_held_while_redis_is_away_are_stored_by_the_master(project, server):
    jobs = project.define("tracked = app.job(lambda: gated() or 7, name='tracked', result_ttl=60)")
    handle = jobs.tracked.enqueue()
    master = project.start(ttl=None)
    project.wait_for("start")
    [worker] = master.children("worker")
    server.process.send_signal(signal.SIGSTOP)
    project.open_gate()
    wait_for(lambda: master.children("worker", "waiting"), "the worker to give up on its exchange")
    worker.kill()
    server.process.send_signal(signal.SIGCONT)
    assert handle.result(30) == 7
    assert master.stop() == 0
    assert (len(project.events("start")), project.leftovers()) == (1, [])


def test_jobs_with_the_same_bytes_each_run_under_a_limit_and_each_spend_a_start(project):
    project.define("""
        @app.job(limits=[Rate(150, per=600, key=lambda: 1)], result_ttl=60)
        def twin():
            note("done")
            time.sleep(0.1 if len((HERE / "events").read_text().splitlines()) % 25 == 0 else 0)
    """)
    project.redis.lpush("queue:default", *[b'{"class":"jobs.twin","args":[]}'] * 200)
    project.start()
    wait_for(lambda: waiting(project) == 50)
    assert len(project.events("done")) == 150


def test_a_job_is_not_taken_for_its_twin_when_it_asks_for_a_status(project):
    project.define("""
        @app.job(result_ttl=60, backoff=lambda *_: 600)
        def twin():
            note("start")
            time.sleep(0.1 if len((HERE / "events").read_text().splitlines()) == 9 else 0)
            app.handle("same").status()
            if len((HERE / "events").read_text().splitlines()) == 9:
                raise ValueError
    """)
    project.redis.lpush("queue:default", *[b'{"class":"jobs.twin","args":[],"jid":"same"}'] * 20)
    project.burst()
    assert (len(project.events("start")), len(project.stored("retry"))) == (20, 1)


def test_an_exchange_does_not_grow_with_the_number_of_jobs_declared(project):
    jobs = project.define("""
        for n in range(300):
            app.job(quick, name=f"job {n}", result_ttl=60, limits=[Concurrency(5, key="value")])
    """)
    project.start("--prefetch", 1).wait_until_idle()
    jobs.quick.using(queue="held").enqueue_many([()] * 200)
    project.redis.config_resetstat()
    project.redis.rename("queue:held", "queue:default")
    project.wait_for("done", 200)
    assert project.redis.info("stats")["total_net_input_bytes"] < 200 * 1000


def test_the_master_can_read_the_table_while_its_worker_writes_results():
    table = WorkerSlot(0).table
    cursor = Cursor(table)
    if (worker := os.fork()) == 0:
        while not table.halted:
            cursor.fill([b"a", b"b"], 1, 0)
            cursor.keep_result(b"x" * 99), cursor.keep_result(b"y")
        os._exit(0)
    try:
        wait_for(lambda: table.count)
        assert {len(table.jobs()) for _ in range(1_000_000)} <= {0, 2}
    finally:
        table.halt()
        os.waitpid(worker, 0)
