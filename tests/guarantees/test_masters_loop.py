"""Nothing stops the master's loop: not many queues, large payloads, a slow network or a duty that fails."""

import json
import signal
import time

import pytest

from forkfetch.admin import Admin
from harness.fleet import COMMAND
from harness.proxy import Proxy
from harness.waiting import wait_for
from tests.support.beats import BeatWatch
from tests.support.probe import Probe

MIB = 1024 * 1024


def start_capped(project, *flags, megabytes, descriptors=256, workers=1, ttl=5):
    caps = f'ulimit -v {megabytes * 1024} && ulimit -n {descriptors} && exec "$@"'
    return project.spawn("bash", "-c", caps, "-", COMMAND, "--workers", workers, "--heartbeat-ttl", ttl, *flags, "jobs")


def leave_dead_master(project, lists):
    """What is in Redis after a master with one worker for each of these lists of jobs was killed long ago."""
    identity = "gone:1:000000000000"
    for number, jobs in enumerate(lists):
        key = f"forkfetch:working:{identity}:{number}.1:held"
        project.redis.hset(f"forkfetch:lists:{identity}", project.prefix + key, "held")
        for job in jobs:
            project.redis.lpush(key, job)
    project.redis.hset("forkfetch:missing", identity, 0)
    project.redis.hset("forkfetch:registry", identity, "{}")


def payload(number, size):
    envelope = f'"queue":"held","jid":"{number:024x}","retry":true,"created_at":1.0,"enqueued_at":{number + 1}.0'
    return b'{"class":"jobs.noop","args":["%s"],%s}' % (b"x" * (size - 200), envelope.encode())


def tails(project, count):
    """The fields after the arguments, next to run first."""
    script = f"return string.sub(redis.call('LINDEX', '{project.prefix}queue:held', ARGV[1]), -300)"
    found = (project.redis.eval(script, 0, -1 - rank) for rank in range(count))
    return [json.loads(b"{" + text.rpartition(b"],")[2]) for text in found]


@pytest.mark.alone
def test_a_master_with_1020_queues_at_20_ms_beats_on_time_with_few_connections(project, server):
    jobs = project.define("""
        @app.job(limits=[Concurrency(1)])
        def limited(n):
            note("start", n)
            time.sleep(0.1)
            note("done", n)
    """)
    queues = [f"q{n}" for n in range(1020)]
    project.redis.sadd("forkfetch:paused", "q500")
    jobs.noop.using(queue="q500").enqueue()
    with Proxy(server.port) as proxy:
        proxy.latency, project.url = 0.02, proxy.url
        master = start_capped(project, "--queues", ",".join(queues), megabytes=300, descriptors=64, workers=4)
        with BeatWatch(project) as beats:
            master.wait_until_idle(4)
            for count, queue in enumerate(("q0", "q19", "q20", "q1019"), 1):
                jobs.quick.using(queue=queue).enqueue()
                project.wait_for("done", count, timeout=5)
            for n in range(10):
                jobs.limited.using(queue=queues[101 * n]).enqueue(n)
            project.wait_for("done", 14)
            for worker in master.children("worker"):
                worker.kill()
            beats.wait_for(4)
            ours = sum(":" in client["addr"] for client in project.redis.client_list())
        assert beats.longest_gap < 1.5 * beats.interval
        assert master.stop() == 0
    assert ours <= 4 + 24 + 3  # The workers', the master's as docs/redis.md counts them, and this test's.
    assert [event["event"] for event in project.events()[4:]] == ["start", "done"] * 10
    assert project.leftovers() == ["forkfetch:paused"]


@pytest.mark.alone
@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.huge)])
def test_jobs_of_16_mib_are_recovered_in_order_under_a_cap_with_no_late_beat(project, count):
    project.define()
    sizes = [range(10), *([n] for n in range(10, count))]  # One list has ten, which no fetch of ours makes.
    leave_dead_master(project, ((payload(n, 16 * MIB) for n in numbers) for numbers in sizes))
    master = start_capped(project, "--queues", "default", megabytes=300, descriptors=64, ttl=10)
    with BeatWatch(project) as beats:
        project.modules[0].quick.enqueue()
        project.wait_for("done")
        master.wait_for_log(f"Re-queued {count} orphaned jobs", timeout=3 * count)
    assert beats.longest_gap < 1.5 * beats.interval
    assert master.stop() == 0
    assert "ERROR" not in master.log
    assert [(int(job["jid"], 16), job["crashes"]) for job in tails(project, count)] == [(n, 1) for n in range(count)]
    assert project.leftovers() == []


def test_jobs_that_are_too_large_for_this_master_go_back_unread(project):
    project.define(options="max_payload_bytes=1000")
    held = [payload(0, 500), payload(1, 3 * MIB), payload(2, 500)]
    leave_dead_master(project, [held])
    master = project.start("--queues", "default")
    master.wait_for_log("Unregistered")
    assert [job.get("crashes") for job in tails(project, 3)] == [1, None, 1]
    assert project.redis.lindex("queue:held", 1) == held[1]


def test_large_jobs_of_its_own_workers_are_moved_over_a_slow_network_while_it_beats(project, server):
    jobs = project.define("""
        @app.job
        def large(n, text):
            note("start", n)
            wait_for_gate()
    """)
    with Proxy(server.port) as proxy:
        project.url = proxy.url
        master = project.start("--shutdown-timeout", 0, ttl=5, workers=2).wait_until_idle(2)
        for n in range(2):
            jobs.large.enqueue(n, "x" * 4 * MIB)
            project.wait_for("start", n + 1)
        proxy.bytes_a_second = 3 * MIB
        with BeatWatch(project), Admin(server.url) as admin:
            wait_for(lambda: [each.job.name for each in admin.status().running] == ["jobs.large"] * 2)
            [worker] = [each for each in master.children("worker") if each.pid == project.events("start")[1]["pid"]]
            worker.kill()
            project.wait_for("start", 3)
        assert master.stop() == 0
    assert [(job["args"][0], job.get("crashes")) for job in project.queued()] == [(0, None), (1, 1)]
    assert "Re-queued 2 unfinished jobs" in master.log
    assert project.leftovers() == []


def test_jobs_round_a_slow_one_are_released_though_the_fetch_is_large(project):
    jobs = project.define()
    jobs.noop.enqueue_many([()] * 255)  # Fetches double, so the next is a long one.
    jobs.noop.enqueue("x" * 300_000)
    jobs.gated.enqueue()
    jobs.noop.enqueue("y" * 900_000)
    project.start()
    project.wait_for("start")
    wait_for(lambda: [job["class"] for job in project.working()] == ["jobs.gated"], "the others to leave")
    assert [job["args"][0][0] for job in project.queued()] == ["y"]


@pytest.mark.alone
@pytest.mark.long
def test_an_entry_of_200_mb_is_buried_without_being_read(project):
    jobs = project.define()
    master = start_capped(project, "--queues", "held,default", megabytes=200, ttl=20).wait_until_idle()
    project.redis.sadd("queues", "held")
    project.redis.lpush("queue:held", payload(7, 200_000_000))
    jobs.quick.enqueue()
    project.wait_for("done")
    master.wait_for_log(f"jobs.noop jid={7:024x} was moved to the dead set: its payload is 1999")
    assert project.redis.eval("return #redis.call('ZRANGE', 'dead', 0, 0)[1]", 0) > 199_999_000
    assert master.stop() == 0
    assert "Starting another" not in master.log


def test_an_oversized_entry_passes_through_the_schedule_and_out_of_the_dead_set_unread(project):
    jobs = project.define(
        "tracked = app.job(noop, name='tracked', unique=Unique(), result_ttl=60)", options="max_dead=1"
    )
    handle = jobs.tracked.using(queue="held", delay=0.01).enqueue([{"jid": "a" * 24, "queue": "no"}, "x" * 2 * MIB])
    project.define(options="max_payload_bytes=1000, max_dead=1")
    master = project.start("--queues", "held")
    wait_for(lambda: handle.status() == "dead")
    assert project.redis.keys("forkfetch:unique:*") == []
    with Admin(project.url) as admin:
        assert any(f"tracked jid={handle.jid}" in each.message for each in admin.doctor())
    project.redis.zadd("dead", {"newer": time.time() + 60})
    master.wait_for_log(f"is 1: tracked jid={handle.jid}")


def failing(project):
    with Admin(project.url) as admin:
        return [each.message for each in admin.doctor() if (each.check, each.level) == ("duties", "problem")]


def test_a_duty_that_fails_stops_no_other_and_shows_until_it_works_again(project):
    jobs = project.define("""
        from forkfetch.housekeeper.schedules import Schedules
        from forkfetch.master.recovery import Recovery

        def break_until_gate(owner, name):
            real = getattr(owner, name)
            setattr(owner, name, lambda *a, **k: real(*a, **k) if (HERE / "gate-open").exists() else 1 / 0)

        if "REDIS_URL" in os.environ:
            break_until_gate(Recovery, "check_peers")
            break_until_gate(Schedules, "fire_declared")
        app.cron("* * * * * *", name="ticks")(lambda: note("tick"))
    """)
    probe = Probe()
    master = project.start(*probe.flags)
    jobs.quick.using(delay=0.1).enqueue()
    project.wait_for("done")
    of_master, of_housekeeper = wait_for(lambda: len(found := failing(project)) == 2 and found)
    assert "looking for dead masters is failing: ZeroDivisionError" in of_master
    assert "the schedule ticks is failing" in of_housekeeper
    assert probe.metrics()["failing_duties",] == 2
    project.open_gate()
    project.wait_for("tick")
    wait_for(lambda: not failing(project))
    assert master.stop() == 0
    assert master.log.count("is failing") == master.log.count("Traceback") == 2
    assert "Starting another" not in master.log


def test_a_housekeeper_that_keeps_dying_shows_in_doctor(project):
    project.define("app.on_enqueue(lambda job: os._exit(1))\napp.cron('* * * * * *', name='ticks')(noop)")
    project.start()
    assert "its process keeps dying" in wait_for(lambda: failing(project))[0]


def test_a_recovery_that_is_killed_is_started_again(project, server):
    project.define()
    leave_dead_master(project, [[payload(n, 500)] for n in range(20)])
    with Proxy(server.port) as proxy:
        proxy.latency, project.url = 0.03, proxy.url
        master = project.start("--queues", "default")
        wait_for(lambda: project.redis.llen("queue:held"))
        master.children("recovery")[0].send_signal(signal.SIGKILL)
        master.wait_for_log("Unregistered")
    assert "its process was killed by SIGKILL" in master.log
    assert [(int(job["jid"], 16), job["crashes"]) for job in tails(project, 20)] == [(n, 1) for n in range(20)]
