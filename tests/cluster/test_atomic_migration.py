"""A namespace's slot moves by atomic slot migration, on the newest Redis and Valkey."""

import os
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkfetch.protocol.queue_watch import QueueWatch, wait_for_job
from forkfetch.redis._resp import pack
from harness.cluster import Cluster, InCluster
from harness.waiting import wait_for
from tests.cluster.test_resharding import SOURCE, each_kind_of_worker, redirected, under_load, wait_for_more
from tests.support.connecting import connect
from tests.support.manual import ROOT
from tests.support.project import Project


@pytest.fixture(params=["redis-latest", "valkey"])
def project(request, tmp_path, monkeypatch):
    folder = ROOT / ".tools" / request.param / "bin"
    assert folder.is_dir(), f"Run this through `make test-cluster`, or first `make server SERVER={request.param}`."
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    with (
        Cluster(tmp_path / "cluster", primaries=2, replicas=False) as cluster,
        Project(tmp_path, InCluster(cluster, "shop")) as made,
    ):
        yield made


def move(project, meanwhile=lambda: None):
    cluster = project.server.cluster
    cluster.move_atomically("shop", cluster.other_primaries("shop")[0], meanwhile)
    project.redis.close()
    project.redis = project.server.client()


def is_holding(node):
    return any("b" in client["flags"] for client in node.client().client_list())


@each_kind_of_worker
def test_jobs_run_while_the_slot_is_copied_and_nothing_is_lost_or_run_twice(project, flags):
    jobs, cluster = project.define(SOURCE), project.server.cluster
    jobs.noop.using(queue="unserved").enqueue_many((number,) for number in range(5000))

    def while_copying():
        wait_for(lambda: source.client().info("stats")["total_forks"] > forks, "the snapshot to begin")
        wait_for_more(project)
        assert cluster.primary_of("shop") is source

    with under_load(project, jobs, flags):
        for is_slow in (True, False, False):
            wait_for_more(project)
            source = cluster.primary_of("shop")
            forks = source.client().info("stats")["total_forks"]
            microseconds = 3_000_000 // source.ask("DBSIZE") if is_slow else 0
            source.ask("CONFIG", "SET", "rdb-key-save-delay", microseconds)
            move(project, while_copying if is_slow else lambda: None)
        wait_for_more(project)
    assert [job["args"] for job in project.queued("unserved")] == [[number] for number in range(5000)]
    assert [redirected(node) for node in cluster.nodes] == [0, 0]


def test_a_running_job_a_wait_for_its_result_and_an_idle_worker_follow_the_slot(project):
    jobs = project.define("waited = app.job(gated, name='waited', result_ttl=60)")
    master = project.start(workers=2, ttl=10).wait_until_idle(2)
    handle = jobs.waited.enqueue("held")
    project.wait_for("start")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(handle.result, 30)
        wait_for(lambda: project.redis.info("clients")["blocked_clients"] == 3, "result() and the two watches")
        move(project)
        jobs.quick.enqueue("after")
        project.wait_for("done")
        project.open_gate()
        assert waiting.result() is None
    assert master.stop() == 0
    assert (project.values("start"), project.values("done")) == (["held"], ["after", "held"])


def test_a_long_pipeline_that_a_handover_holds_up_is_answered(project):
    """Valkey 9.1 goes no further with one until it is sent more. Many `aenqueue` calls at once make such a pipeline."""
    primary = project.server.cluster.primary_of("shop")
    with connect(primary.url, "shop") as connection, ThreadPoolExecutor() as pool:
        connection.connect()
        primary.ask("CLIENT", "PAUSE", 60_000, "WRITE")
        replies = pool.submit(connection.pipeline, [("RPUSH", "{shop}:list", b"x" * 6000)] * 10)
        wait_for(lambda: is_holding(primary), "the pipeline to be held")
        primary.ask("CLIENT", "UNPAUSE")
        assert replies.result() == list(range(1, 11))
        assert connection.call("ECHO", "next") == b"next"


def test_a_long_request_behind_a_watch_is_answered(project):
    """As an idle worker's is, if it serves very many queues."""
    primary, long = project.server.cluster.primary_of("shop"), b"x" * 40_000

    def wait(descriptor, seconds):
        wait_for(lambda: is_holding(primary), "the watch")
        project.push()
        return select.select([descriptor], [], [], seconds)[0]

    with connect(primary.url, "shop") as connection:
        watch = QueueWatch(connection, wait_for_job(connection.keys, "default"))
        assert watch.reply_to(pack(("ECHO", long)), wait) == long
        assert connection.call("ECHO", "next") == b"next"
