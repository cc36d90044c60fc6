"""A Redis that restarts, stalls, refuses or fills up, and a network that loses or delays what it carries."""

import contextlib
import re
import signal
import socket
import threading
import time

import pytest
import redis

from forkfetch import EnqueueError
from harness.fleet import title
from harness.proxy import Proxy
from harness.sentinels import SentinelGroup
from harness.servers import RedisServer
from harness.waiting import wait_for
from tests.support.project import Project

pytestmark = pytest.mark.long

FAILING = """
@app.job(backoff=lambda *_: 3600)
def failing(value=None, gate="open"):
    note("start", value)
    wait_for_gate(gate)
    note("failed", value)
    raise ValueError

@app.job(limits=[Rate(1, per=3600, key="value"), Concurrency(1)])
def limited(value):
    note("done", value)

# Only the worker can work out this key, so the job is not admitted as it is fetched.
computed = app.job(quick, name="computed", limits=[Rate(1, per=3600, key=lambda value: value), Concurrency(1)])
"""


@pytest.fixture
def durable(tmp_path):
    options = "--appendonly", "yes", "--appendfsync", "no"
    with RedisServer(tmp_path / "redis", *options) as server, Project(tmp_path, server) as project:
        yield project


@pytest.fixture
def proxy(project, server):
    """Between the project's masters and Redis. Define the jobs after asking for it, and producers use it too."""
    with Proxy(server.port) as started:
        project.url = started.url
        yield started


def news(master):
    return re.findall(r"Cannot reach|Lost|is back", master.log)


def stops_clean(project, master):
    assert master.stop() == 0
    assert project.leftovers() == project.queued() == []
    assert "Starting another" not in master.log
    assert "Redis refuses" not in master.log


def beats(project):
    return {project.redis.hget(identity, "beat") for identity in project.redis.smembers("processes")}


def wait_for_beats(project, count):
    seen = set()
    wait_for(lambda: seen.update(beats(project)) or len(seen) > count, f"{count} beats")


def test_three_restarts_with_workers_idle_and_busy(durable):
    project, jobs = durable, durable.define()
    master = project.start(workers=3, ttl=None).wait_until_idle(3)
    jobs.gated.enqueue("long")
    project.wait_for("start")
    for turn in range(3):
        jobs.quick.enqueue_many((n,) for n in range(5000 * turn, 5000 * turn + 5000))
        project.server.kill()
        wait_for(lambda turn=turn: news(master).count("Lost") > turn, "the report")
        project.server.start()
        wait_for(lambda turn=turn: news(master).count("is back") > turn, "the report")
    project.open_gate()
    project.wait_for("done", 15_001)
    stops_clean(project, master)
    assert sorted(project.values("done"), key=str) == sorted([*range(15_000), "long"], key=str)
    assert news(master) == ["Lost", "is back"] * 3


def test_a_restart_that_forgets_everything_is_survived(project, server):
    jobs = project.define()
    master = project.start(workers=2).wait_until_idle(2)
    jobs.gated.enqueue("before")
    project.wait_for("start")
    server.restart()
    jobs.quick.enqueue("after")
    project.open_gate()
    project.wait_for("done", 2)
    stops_clean(project, master)


def test_a_job_that_an_older_snapshot_puts_back_on_an_idle_workers_list_is_not_stranded(project, server):
    jobs = project.define()
    master = project.start(workers=2).wait_until_idle(2)
    for count, name in enumerate("ab", 1):  # The second worker is woken only while the first is busy.
        jobs.gated.enqueue(name, name)
        project.wait_for("start", count)
    project.open_gate("a")
    master.wait_until_idle()
    project.redis.save()
    project.open_gate("b")
    master.wait_until_idle(2)
    server.restart()
    assert project.wait_for("done", 3, timeout=10)[2]["value"] == "b"
    stops_clean(project, master)


def test_a_master_waits_for_a_redis_that_is_down_and_then_loading(project, server):
    jobs = project.define()
    jobs.quick.enqueue("kept")
    project.redis.config_set("rdbcompression", "no")
    for n in range(24):  # A loading server answers its clients after every 2 MB that it reads.
        project.redis.setrange(f"stat:ballast:{n}", 2**21, "x")
    project.redis.save()
    server.kill()
    with pytest.raises(EnqueueError, match=r"Nothing was enqueued.*cannot be reached"):
        jobs.quick.enqueue("refused")
    master, impatient = project.start(), project.start()
    master.wait_for_log("Cannot reach Redis")
    wait_for(lambda: "waiting for Redis" in title(master.process), "the title")

    server.options = "--key-load-delay", "400000"
    loading = threading.Thread(target=server.start)
    loading.start()

    def masters_have_been_told():
        with contextlib.suppress(redis.ConnectionError):
            return project.redis.info("errorstats").get("errorstat_LOADING", {}).get("count", 0) > 10

    wait_for(masters_have_been_told)
    impatient.wait_for_log("Cannot reach Redis")
    assert impatient.stop() == 0
    loading.join()
    project.wait_for("done")
    stops_clean(project, master)
    assert project.values("done") == ["kept"]
    assert news(master) == ["Cannot reach", "is back"]


@pytest.mark.parametrize("mishap", ["lost reply", "late reply", "late request"])
def test_a_fetch_an_ack_a_start_and_a_move_that_go_astray(project, proxy, mishap):
    jobs = project.define(FAILING)
    project.open_gate()
    master = project.start(ttl=None).wait_until_idle()

    def go_astray(job, value, *markers):
        """What is late arrives only after the worker has given up on it and dealt with the job."""
        trap = proxy.set_trap(mishap, *markers)
        job.enqueue(value)
        assert trap.sprung.wait(30)
        wait_for(lambda: value in project.values("done") + project.values("failed"), value)
        master.wait_until_idle()
        trap.release()
        assert trap.answered.wait(30)
        assert project.working() == []

    go_astray(jobs.quick, "fetched", b"forkfetch:working:")
    go_astray(jobs.quick, "acknowledged", b"all done")
    go_astray(jobs.limited, "admitted by its fetch", b"forkfetch:working:")
    go_astray(jobs.computed, "admitted", b'"asks":')
    go_astray(jobs.failing, "moved", b'"to":"retry"')
    assert master.stop() == 0
    assert project.values("done") == ["fetched", "acknowledged", "admitted by its fetch", "admitted"]
    assert project.values("failed") == ["moved"]
    assert [(job["args"], job["retry_count"]) for job in project.stored("retry")] == [(["moved"], 0)]
    assert project.queued() == []
    assert [key for key in project.leftovers() if "permits:rate" not in key] == []


def test_a_late_fetch_takes_no_job_onto_a_list_that_nobody_reads(project, proxy):
    jobs = project.define()
    master = project.start(ttl=None).wait_until_idle()
    trap = proxy.set_trap("late request", b"forkfetch:working:")
    jobs.gated.enqueue("first")
    project.wait_for("start")
    jobs.quick.enqueue("second")
    trap.release()
    assert trap.answered.wait(30)
    assert [job["args"] for job in project.queued()] == [["second"]]
    project.open_gate()
    project.wait_for("done", 2)
    stops_clean(project, master)


def test_a_repeated_move_does_not_take_the_next_job_with_the_same_bytes(project, proxy):
    project.define("""
        @app.job
        def once():
            note("start")
            if (HERE / "events").read_text().count("start") == 8:  # Fetches double, so this one heads a fetch.
                raise Discard
    """)
    project.redis.lpush("queue:default", *[b'{"class":"jobs.once","args":[]}'] * 30)
    trap = proxy.set_trap("lost reply", b'"to":"nowhere"', b'"status":"cancelled"')
    project.burst()
    assert trap.answered.is_set()
    assert len(project.events("start")) >= 30


def test_an_enqueue_whose_reply_is_lost_raises_and_is_not_sent_again(project, proxy):
    jobs = project.define()
    jobs.quick.enqueue(1)
    proxy.set_trap("lost reply", b"jobs.quick")
    with pytest.raises(EnqueueError, match="may or may not have happened"):
        jobs.quick.enqueue(2)
    jobs.quick.enqueue(3)
    assert [job["args"] for job in project.queued()] == [[1], [2], [3]]


def test_a_large_job_gets_longer_than_the_timeout_on_a_slow_network(project, proxy):
    project.url += "?socket_timeout=1"
    proxy.bytes_a_second = 4_000_000
    jobs = project.define()
    jobs.noop.enqueue()
    jobs.noop.enqueue("x" * 8_000_000)
    assert project.redis.llen("queue:default") == 2


def test_silence_is_noticed_within_seconds(project, proxy):
    project.url += "?socket_timeout=0.5"
    jobs = project.define()
    master = project.start(ttl=None).wait_until_idle()
    jobs.noop.enqueue()
    proxy.silence()
    with pytest.raises(EnqueueError):
        jobs.noop.enqueue()
    master.wait_for_log("Lost Redis", timeout=15)
    proxy.restore()
    jobs.quick.enqueue()
    project.wait_for("done")
    master.wait_for_log("is back")
    stops_clean(project, master)
    assert news(master) == ["Lost", "is back"]


def test_an_idle_worker_and_producer_outlast_the_servers_timeout(project):
    project.redis.config_set("timeout", 2)
    project.url += "?socket_timeout=0.5&client_name=ours"
    jobs = project.define("app.job(name='tracked', result_ttl=60)(lambda: time.sleep(1) or 7)")
    master = project.start(ttl=None).wait_until_idle()
    jobs.quick.enqueue()
    project.wait_for("done")

    def ours():
        return {client["id"] for client in project.redis.client_list() if client["name"] == "ours"}

    before = ours()
    wait_for(lambda: len(before - ours()) >= 2, "the worker's and the producer's to be closed")
    assert jobs.app.enqueue("tracked").result(timeout=30) == 7
    stops_clean(project, master)
    assert "WARNING" not in master.log


def test_a_master_that_boots_after_a_long_pause_takes_no_live_masters_job(project, server):
    jobs = project.define()
    old = project.start(ttl=4)
    jobs.gated.enqueue("a")
    project.wait_for("start")
    [identity] = project.redis.hkeys("forkfetch:registry")
    server.process.send_signal(signal.SIGSTOP)
    paused = time.monotonic()
    new = project.start(ttl=4)
    new.wait_for_log("Cannot reach Redis")
    wait_for(lambda: time.monotonic() - paused > 6, "the TTL and the grace period to pass")
    old.signal(signal.SIGSTOP)  # So that the new master gets there first.
    server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: project.redis.hexists("forkfetch:missing", identity), "the sweep")
    old.signal(signal.SIGCONT)
    wait_for_beats(project, 12)
    project.open_gate()
    project.wait_for("done")
    assert new.stop() == 0
    stops_clean(project, old)
    assert project.values("start") == ["a"]


@contextlib.contextmanager
def read_only(project):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # A primary that never answers, so the data stays.
        project.redis.replicaof(*mute.getsockname())
        yield "READONLY"
        project.redis.replicaof("NO", "ONE")


@contextlib.contextmanager
def busy(project):
    project.redis.config_set("lua-time-limit", 1)
    with socket.create_connection(("127.0.0.1", project.server.port)) as hog:
        hog.sendall(b'EVAL "while true do end" 0\r\n')

        def is_busy():
            with contextlib.suppress(redis.ResponseError):
                return not project.redis.ping()
            return True

        wait_for(is_busy)
        yield "BUSY"
        project.redis.script_kill()
        hog.recv(1000)


@contextlib.contextmanager
def unable_to_save(project):
    (project.server.folder / "dump.rdb" / "in the way").mkdir(parents=True, exist_ok=True)
    project.redis.config_set("save", "3600 1")
    project.redis.bgsave()
    wait_for(lambda: project.redis.info("persistence")["rdb_last_bgsave_status"] == "err")
    yield "MISCONF"
    project.redis.config_set("save", "")


@contextlib.contextmanager
def short_of_replicas(project):
    project.redis.config_set("min-replicas-to-write", 1)
    yield "NOREPLICAS"
    project.redis.config_set("min-replicas-to-write", 0)


@pytest.mark.parametrize("condition", [read_only, busy, unable_to_save])
def test_a_refusing_redis_is_waited_out_with_outcomes_held_and_term_still_works(project, condition):
    waits_out(project, condition)


def test_too_few_replicas_are_waited_out_unless_the_server_lets_scripts_write(project):
    if not project.redis.info()["redis_version"].startswith("6."):
        return waits_out(project, short_of_replicas)
    jobs = project.define()
    master = project.start().wait_until_idle()
    with short_of_replicas(project):  # Redis 6 refuses only the queue watcher.
        jobs.quick.enqueue()
        project.wait_for("done")
        return stops_clean(project, master)


def waits_out(project, condition):
    jobs = project.define(FAILING)
    master = project.start(workers=2, ttl=10).wait_until_idle(2)
    jobs.gated.enqueue("succeeds")
    jobs.failing.enqueue("fails")
    project.wait_for("start", 2)
    with condition(project) as error:
        project.open_gate()
        project.wait_for("failed")
        with pytest.raises(EnqueueError, match=f"refused.*{error}"):
            jobs.quick.enqueue("refused")
        master.wait_for_log("Lost Redis")
    jobs.quick.enqueue("after")
    project.wait_for("done", 2)
    assert [job["args"] for job in project.wait_for_stored("retry")] == [["fails"]]
    master.wait_for_log("is back")
    master.wait_until_idle(2)
    assert sorted(project.values("start")) == ["fails", "succeeds"]
    assert project.values("done") == ["succeeds", "after"]
    assert project.working() == []
    assert news(master) == ["Lost", "is back"]
    assert error in master.log
    with condition(project):
        assert master.stop() == 0


def test_scripts_flushed_at_any_moment_are_loaded_again(project):
    jobs = project.define(FAILING)
    project.open_gate()
    master = project.start(workers=2).wait_until_idle(2)
    for turn in range(20):
        project.redis.script_flush()
        jobs.quick.enqueue_many((n,) for n in range(100 * turn, 100 * turn + 99))
        project.redis.script_flush()
        jobs.quick.using(delay=0.01).enqueue(100 * turn + 99)
        jobs.failing.enqueue(turn)
        wait_for(lambda turn=turn: project.redis.script_flush() and len(project.events("failed")) > turn)
    project.wait_for("done", 2000)
    stops_clean(project, master)
    assert sorted(project.values("done")) == list(range(2000))
    assert sorted(job["args"][0] for job in project.stored("retry")) == project.values("failed") == list(range(20))
    assert news(master) == []


def test_a_full_redis_refuses_enqueues_and_still_drains(project):
    jobs = project.define(
        FAILING
        + """
@app.job(unique=Unique(), result_ttl=60, limits=[Concurrency(1)])
def elaborate():
    return 7

@app.job
def crash():
    os._exit(1)
"""
    )
    project.open_gate()
    jobs.failing.enqueue()
    jobs.crash.enqueue()
    handle = jobs.elaborate.enqueue()
    jobs.quick.using(delay=0.01).enqueue(0)
    jobs.quick.enqueue_many((n,) for n in range(1, 1000))
    project.redis.config_set("maxmemory", 1)  # No amount of draining makes room.
    project.redis.script_flush()
    for job in (jobs.noop, jobs.noop.using(delay=5)):
        with pytest.raises(EnqueueError, match="Nothing was enqueued: Redis is full"):
            job.enqueue()
    master = project.start("--max-crashes", 1)
    assert handle.result(timeout=30) == 7
    project.wait_for("done", 1000)
    assert master.stop() == 0
    assert sorted(project.values("done")) == list(range(1000))
    assert [job["class"] for job in project.stored("retry") + project.stored("dead")] == ["jobs.failing", "jobs.crash"]
    assert project.leftovers() == project.queued() == project.stored("schedule") == news(master) == []
    assert "Redis refuses" not in master.log


def test_at_maxclients_workers_back_off_and_are_not_replaced(project):
    jobs = project.define()
    jobs.gated.enqueue_many([("a",), ("b",)])
    ours = project.redis.info("clients")["connected_clients"]

    def wait_for_rejections(count):
        before = project.redis.info("stats")["rejected_connections"]
        wait_for(lambda: project.redis.info("stats")["rejected_connections"] >= before + count)

    project.redis.config_set("maxclients", ours)
    master = project.start(workers=2)
    master.wait_for_log("Cannot reach Redis")
    project.redis.config_set("maxclients", ours + 1)  # Room for the master alone.
    wait_for(lambda: len(master.children("worker", "waiting")) == 2, "workers that cannot connect")
    wait_for_rejections(20)
    began = time.monotonic()
    wait_for_rejections(10)
    assert time.monotonic() - began > 0.5
    project.redis.config_set("maxclients", ours + 4)  # And for all but the queue watcher.
    project.wait_for("start", 2)
    wait_for(lambda: project.redis.info("clients")["connected_clients"] == ours + 4, "the housekeeper")
    project.open_gate()
    master.wait_until_idle(2)
    jobs.quick.enqueue("c")
    project.wait_for("done", 3)
    assert master.stop() == 0
    assert "Starting another" not in master.log
    assert news(master) == ["Cannot reach", "is back"]


def test_a_hundred_recycled_workers_leak_no_connection(project):
    jobs = project.define()
    master = project.start("--max-jobs", 1).wait_until_idle()

    def footprint():
        return project.redis.info("clients")["connected_clients"], master.process.num_fds()

    jobs.quick.enqueue_many((n,) for n in range(101))
    assert len({event["pid"] for event in project.wait_for("done", 101)}) == 101
    master.wait_until_idle()
    # This test's two, then the master, its watchers of the queue and of lanes, the housekeeper and the worker.
    wait_for(lambda: footprint()[0] == 7, "seven connections")
    assert footprint()[1] < 15
    stops_clean(project, master)


@pytest.mark.parametrize("planned", [False, True])
def test_a_sentinel_failover(tmp_path, planned):
    with SentinelGroup(tmp_path, sentinels=1) as group, Project(tmp_path, group.replica) as project:
        project.url = group.url
        jobs = project.define(FAILING)
        master = project.start(workers=3, ttl=None).wait_until_idle(3)
        jobs.gated.enqueue("succeeds")
        jobs.failing.enqueue("fails")
        project.wait_for("start", 2)
        wait_for(lambda: len(project.working()) == 2, "the replica to catch up")
        if planned:
            group.ask_for_failover()
        else:
            group.primary.kill()
            project.open_gate()
        wait_for(lambda: "+switch-master" in (group.sentinels[0].folder / "server.log").read_text(), timeout=60)
        group.has_failed_over()  # A reply from Sentinel follows its announcement.
        project.redis.connection_pool.disconnect()
        project.open_gate()
        jobs.quick.using(queue="unserved").enqueue()
        assert len(project.queued("unserved")) == 1
        jobs.quick.using(delay=0.01).enqueue("after")
        project.wait_for("done", 2)
        assert [job["args"] for job in project.wait_for_stored("retry")] == [["fails"]]
        stops_clean(project, master)
        assert sorted(project.values("start")) == ["fails", "succeeds"]
        assert sorted(project.values("done")) == ["after", "succeeds"]
