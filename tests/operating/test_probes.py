"""/livez, /readyz and /metrics."""

import re
import signal
import socket
from pathlib import Path

import pytest

from harness.waiting import wait_for
from tests.support.probe import Probe


@pytest.fixture
def probe():
    return Probe()


@pytest.mark.single_server
def test_readiness_follows_redis_and_signals_while_liveness_does_not(project, server, probe):
    project.define()
    server.kill()
    master = project.start(*probe.flags)
    probe.wait_for("/readyz", 503, "waiting for Redis")
    server.start()
    probe.wait_for("/readyz", 200)
    server.kill()
    probe.wait_for("/readyz", 503)
    assert probe.get("/livez") == (200, "ok")
    assert [probe.metrics()[name,] for name in ("redis_up", "ready", "workers")] == [0, 0, 1]
    server.start()
    project.push("jobs.gated")
    project.wait_for("start")
    probe.wait_for("/readyz", 200)
    for number, reason in ((signal.SIGTSTP, "quiet"), (signal.SIGTERM, "stopping")):
        master.signal(number)
        probe.wait_for("/readyz", 503, reason)
        assert probe.get("/livez") == (200, "ok")
    project.open_gate()
    assert master.wait() == 0
    assert probe.get("/livez")[0] == 0


def test_a_master_whose_workers_cannot_start_is_not_ready(project, probe):
    project.define("@app.on_worker_start\ndef connect(): wait_for_gate()")
    project.start(*probe.flags)
    probe.wait_for("/readyz", 503, "no worker can fetch")
    project.open_gate()
    probe.wait_for("/readyz", 200)


def test_liveness_fails_while_the_masters_loop_stands_still(project, probe):
    project.define()
    master = project.start(*probe.flags, ttl=1)
    probe.wait_for("/livez", 200)
    master.signal(signal.SIGSTOP)
    probe.wait_for("/livez", 503, "not turned")
    master.signal(signal.SIGCONT)
    probe.wait_for("/livez", 200)


def test_neither_a_silent_client_nor_a_killed_server_ends_the_probes(project, probe):
    project.define()
    master = project.start(*probe.flags)
    probe.wait_for("/readyz", 200)
    with socket.create_connection(("127.0.0.1", probe.port)) as silent:
        silent.sendall(b"GET /liv")
        assert probe.get("/livez/?verbose") == (200, "ok")
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):  # So the answer did not wait for this one to be dropped.
            silent.recv(1)
    assert probe.get("/") == (404, "Try /livez, /readyz, /metrics")
    master.children("http")[0].kill()
    master.wait_for_log("The http was killed")
    probe.wait_for("/livez", 200)


def test_a_port_in_use_is_one_clear_line(project):
    project.define()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        master = project.start("--http", f"127.0.0.1:{taken.getsockname()[1]}")
        assert master.wait() == 2
    assert "--http cannot listen on" in master.log and "Traceback" not in master.log


def test_without_prometheus_client_the_probes_work_and_metrics_says_what_to_install(project, probe):
    project.define("sys.modules['prometheus_client'] = None")
    project.start(*probe.flags)
    probe.wait_for("/readyz", 200)
    probe.wait_for("/metrics", 501, "pip install prometheus-client")


def test_metrics_count_every_outcome_across_replaced_workers(project, probe):
    odd = 'a"} 1 \\ b'
    jobs = project.define(f"""
        @app.job(name={odd!r}, retries=1, backoff=lambda *_: 0)
        def fails():
            raise ValueError

        @app.job
        def discards():
            raise Discard()

        @app.job
        def postpones():
            raise Requeue(3600)

        @app.job
        def slow():
            time.sleep(0.02)

        @app.job
        def crashes():
            os._exit(1)
    """)
    jobs.noop.enqueue_many([()] * 500)
    for job in (jobs.fails, jobs.discards, jobs.postpones, jobs.slow, jobs.crashes, jobs.gated):
        job.enqueue()
    project.push(queue="idle", enqueued_at=1_000_000_000)
    project.start(*probe.flags, "--max-jobs", 200, "--max-crashes", 1, workers=2)
    project.wait_for_stored("dead", 2)
    project.wait_for("start")
    expected = {
        ("jobs_total", "jobs.noop", "succeeded"): 500,
        ("jobs_total", odd, "retried"): 1,
        ("jobs_total", odd, "dead"): 1,
        ("jobs_total", "jobs.discards", "discarded"): 1,
        ("jobs_total", "jobs.postpones", "requeued"): 1,
        ("job_duration_seconds_count", "jobs.noop"): 500,
        ("job_duration_seconds_bucket", "0.016", "jobs.slow"): 0,
        ("job_duration_seconds_bucket", "16.384", "jobs.slow"): 1,
        ("worker_crashes_total",): 1,
        ("workers_busy",): 1,
        ("stored_jobs", "dead"): 2,
        ("stored_jobs", "scheduled"): 1,
        ("queue_depth", "idle"): 1,
        ("queue_depth", "default"): 0,
    }
    wait_for(lambda: expected.items() <= probe.metrics().items(), "the counts to be as expected")
    found = probe.metrics()
    assert found["job_duration_seconds_sum", "jobs.slow"] >= 0.02
    assert found["queue_latency_seconds", "idle"] > 20 * 365 * 86400
    documented = re.findall(r"`(forkfetch_\w+)`", (Path(__file__).parents[2] / "docs/operating.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", probe.get("/metrics")[1])) == set(documented)


def test_metrics_count_recovered_jobs_and_reaped_locks(project, probe):
    jobs = project.define("@app.job(unique=Unique(), queue='lost')\ndef single(): pass")
    jobs.gated.enqueue()
    first = project.start("--queues", "default")
    project.wait_for("start")
    first.kill_tree()
    jobs.single.enqueue()
    project.redis.delete("queue:lost")
    project.redis.delete("forkfetch:reaper")
    project.start(*probe.flags, "--reaper-interval", 0.1)
    counters = ("recovered_jobs_total",), ("reaped_locks_total",)
    wait_for(lambda: list(map(probe.metrics().get, counters)) == [1, 1])
