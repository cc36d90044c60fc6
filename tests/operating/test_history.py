"""The history: what masters write, and what is read of it."""

import json
import random
import time

import pytest

from forkfetch.admin.history import PERIODS
from forkfetch.protocol.history import DAY, HOUR
from forkfetch.protocol.keys import MOST_HISTORY_NAMES
from harness import past
from harness.proxy import Proxy
from harness.waiting import wait_for

JOBS = """
@app.job(retries=1, backoff=lambda *_: 0)
def failing():
    raise ValueError

@app.job
def discarding():
    raise Discard

@app.job
def crashing():
    os._exit(1)

@app.job
def slow():
    time.sleep(0.05)
"""


@pytest.fixture
def earlier(admin):
    return admin._pool.use(past.Past)


def by_name(admin, period="1h", **options):
    return {each.name: each for each in admin.stats(period, **options).jobs}


@pytest.mark.parametrize("flags", [(), ("--threads", 4)])
def test_every_run_of_every_master_is_counted_by_the_time_that_they_have_stopped(project, admin, flags):
    jobs = project.define(JOBS)
    jobs.noop.enqueue_many([()] * 3000)
    jobs.slow.enqueue_many([()] * 10)
    jobs.failing.enqueue(), jobs.discarding.enqueue()
    project.push("unknown", retry=0)
    masters = [project.start(*flags, workers=2, ttl=None) for _ in range(2)]
    wait_for(lambda: project.redis.zcard("dead") == 2 and not (project.queued() or project.working()))
    assert [master.stop() for master in masters] == [0, 0]
    for period in PERIODS:
        found, stats = by_name(admin, period), admin.stats(period)
        assert {name: (each.runs, each.failures) for name, each in found.items()} == {
            "jobs.noop": (3000, 0), "jobs.slow": (10, 0), "jobs.failing": (2, 2), "jobs.discarding": (1, 0),
            "(other)": (1, 1),
        }  # fmt: skip
        assert (stats.total.succeeded, stats.total.retried, stats.total.dead, stats.total.discarded) == (3010, 1, 2, 1)
        assert sum(point.jobs.runs for point in stats.points) == stats.total.runs == 3014
    slow = found["jobs.slow"]
    assert found["jobs.noop"].p50 < 0.04 < slow.p50 <= slow.p95 and slow.seconds >= 0.5


def test_a_running_master_writes_runs_crashes_and_every_queue(project, admin):
    jobs = project.define(JOBS)
    for _ in range(7):
        project.push(queue="unserved", enqueued_at=time.time() - 100)
    jobs.crashing.enqueue(), jobs.noop.enqueue()
    project.start("--max-crashes", 2)
    project.wait_for_stored("dead")
    found = wait_for(lambda: "jobs.noop" in (found := by_name(admin)) and found)
    assert (found["jobs.crashing"].crashed, found["jobs.crashing"].failures, found["jobs.crashing"].p50) == (2, 2, None)
    stats = wait_for(lambda: (stats := admin.stats("1h", queue="unserved")).queues and stats)
    (queue,) = stats.queues
    assert (queue.name, queue.depth) == ("unserved", 7) and 100 <= queue.wait < 200
    assert {point.queue and point.queue.depth for point in stats.points} == {None, 7}


@pytest.mark.single_server
def test_a_sample_whose_reply_is_lost_counts_once(project, server, admin):
    jobs = project.define()
    jobs.noop.enqueue()
    with Proxy(server.port) as proxy:
        master = project.start("--redis-url", proxy.url)
        wait_for(lambda: by_name(admin))
        trap = proxy.set_trap("lost reply", b'"levels"', b"jobs.quick")
        jobs.quick.enqueue_many([()] * 5)
        assert trap.answered.wait(30)
        project.wait_for("done", 5)
        assert master.stop() == 0
    assert by_name(admin)["jobs.quick"].runs == 5


def test_a_full_redis_drains_and_gets_its_history_once_it_has_room(project, admin):
    jobs = project.define()
    jobs.gated.enqueue(), jobs.quick.enqueue_many([()] * 20)
    master = project.start()
    project.wait_for("start")
    project.redis.config_set("maxmemory", 1)
    project.open_gate()
    project.wait_for("done", 21)
    project.redis.config_resetstat()
    wait_for(lambda: project.redis.info("errorstats").keys() & {"errorstat_OOM", "errorstat_ERR"}, "a refusal")
    assert by_name(admin) == {}
    project.redis.config_set("maxmemory", 0)
    wait_for(lambda: admin.stats("1h").total.runs == 21)
    assert master.stop() == 0 and "history" not in master.log.replace(str(project.folder), "")


def test_a_history_that_cannot_be_written_stops_no_job_and_no_stop(project, admin):
    jobs = project.define(JOBS)
    for hour in (-1, 0, 1):
        project.redis.set(f"forkfetch:history:jobs:{HOUR}:{(int(time.time()) // HOUR + hour) * HOUR}", "foreign")
    jobs.crashing.enqueue(), jobs.quick.enqueue()
    master = project.start("--max-crashes", 1)
    master.wait_for_log("Recording the history is failing")
    jobs.quick.enqueue()
    project.wait_for("done", 2)
    assert master.stop() == 0
    assert len(project.stored("dead")) == 1 and project.leftovers() == []


def test_its_space_is_bounded_in_time_and_in_names(project, admin, earlier):
    cell = past.runs({0.1: 1})
    earlier.add(40 * DAY, {"ancient": cell}, {})
    assert project.redis.keys("forkfetch:history:*") == []
    for _ in range(2):
        earlier.add(2 * DAY, {f"job {n}": cell for n in range(MOST_HISTORY_NAMES + 200)}, {})
    keys = project.redis.keys("forkfetch:history:jobs:*")
    lives = {int(key.split(b":")[-2]): project.redis.ttl(key) for key in keys}
    assert sorted(lives) == [HOUR, 6 * HOUR, 3 * DAY]
    assert all(-60 < life - 28 * DAY <= step for step, life in lives.items())
    assert all(project.redis.hlen(key) <= MOST_HISTORY_NAMES + 2 for key in keys)
    found = by_name(admin, "30d")
    assert (found["job 0"].runs, found["(other)"].runs) == (2, 400)


def test_any_stretch_adds_up_to_the_samples_that_are_in_it(admin, earlier):
    dice, samples = random.Random(18), []
    for _ in range(300):
        now = time.time()
        moment = (now - 60 - dice.choice([HOUR, DAY, 29 * DAY]) * dice.random()) // 60 * 60 + 30
        samples.append((moment, name := dice.choice("ab"), count := dice.randint(1, 9)))
        earlier.add(now - moment, {name: past.runs({0.1: count})}, {name: (count, count)})
    for period in PERIODS:
        for until in (None, *(time.time() - dice.choice([HOUR, DAY, 20 * DAY]) * dice.random() for _ in range(8))):
            stats = admin.stats(period, until=until)
            inside = [each for each in samples if stats.start <= each[0] < stats.end]
            counts = {name: [count for _, its, count in inside if its == name] for _, name, _ in inside}
            assert {each.name: each.runs for each in stats.jobs} == {name: sum(its) for name, its in counts.items()}
            assert {each.name: each.depth for each in stats.queues} == {name: max(its) for name, its in counts.items()}
            for point in stats.points:
                assert point.jobs.runs == sum(n for at, _, n in inside if point.start <= at < point.start + stats.step)
    assert [admin.stats("1h", until=time.time() - age).step for age in (20 * HOUR, 2 * DAY)] == [60, HOUR]


def test_percentiles_are_within_a_quarter(admin, earlier):
    dice = random.Random(95)
    times = {
        str(n): sorted(10 ** dice.uniform(-3, 3) * dice.lognormvariate(0, 0.5) for _ in range(200)) for n in range(30)
    }
    earlier.add(0, {name: past.runs(dict.fromkeys(its, 1)) for name, its in times.items()}, {})
    earlier.add(0, {"expiring": past.runs({0.0001: 90, 3: 10}, expired=90)}, {})
    found = by_name(admin)
    for name, its in times.items():
        assert (found[name].p50, found[name].p95) == pytest.approx((its[99], its[189]), rel=0.25)
    assert found["expiring"].p50 == pytest.approx(3, rel=0.25)


def test_the_command_sorts_narrows_and_prints_json(ctl, earlier):
    assert ctl("stats").stdout.endswith("0 runs, 0 failures.\n")
    earlier.add(0, {"slow": past.runs({30: 2}), "flaky": past.runs({0.1: 9}, retried=4)}, {"mail": (1200, 75)})
    earlier.add(5 * HOUR, {"nightly": past.runs({1: 3}, dead=3)}, {})

    def names(*words):
        return [each["name"] for each in json.loads(ctl("stats", "--json", *words).stdout)["jobs"]]

    assert (names(), names("--sort", "TIME", "--limit", 2)) == (["flaky", "nightly", "slow"], ["slow", "nightly"])
    assert (names("--period", "1H"), names(" slow "), names("nobody")) == (["flaky", "slow"], ["slow"], [])
    night = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 4.5 * HOUR))
    assert names("--period", "1h", "--until", night) == ["nightly"]
    lines = [" ".join(line.split()) for line in ctl("stats", "--timeline").stdout.splitlines()]
    assert {"flaky 9 4 0 0 100 ms 100 ms 900 ms", "mail 1,200 1 min 15 s"} <= set(lines)
    assert sum(line.endswith("no master") for line in lines) == 142
    assert "with its zone" in ctl("stats", "--until", "2030-01-31T03:00:00", status=2).stderr
    assert "30 days" in ctl("stats", "--until", "2001-01-31T03:00:00Z", status=2).stderr


@pytest.mark.parametrize("flags", [(), ("--threads", 4)])
def test_a_run_that_its_worker_cannot_end_is_counted_with_its_time(project, admin, flags):
    jobs = project.define("""
        @app.job
        def stubborn(n):
            note("start")
            while True:
                try:
                    time.sleep(60)
                except BaseException:
                    pass
    """)
    cancelled = jobs.stubborn.enqueue(0)
    master = project.start(*flags, "--shutdown-timeout", 0.5)
    project.wait_for("start")
    jobs.stubborn.enqueue(1)
    project.wait_for("start", 2 if flags else 1)
    assert admin.cancel(cancelled.jid)
    if not flags:
        project.wait_for("start", 2)
    assert master.stop() == 0
    (found,) = admin.stats("1h", name="JOBS.Stubborn").jobs
    assert (found.name, found.runs, found.cancelled, found.requeued) == ("jobs.stubborn", 2, 1, 1)
    assert found.seconds > 1 and found.p50 > 0.4
