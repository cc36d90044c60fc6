"""A namespace's replica takes over."""

import contextlib
import signal

import pytest

from forkfetch import EnqueueError
from harness.cluster import InCluster, Shard
from harness.waiting import wait_for
from tests.support.project import Project

FAILURES = {
    "killed": lambda shard: shard.primary.kill(),
    "frozen": lambda shard: shard.primary.process.send_signal(signal.SIGSTOP),
    "planned": Shard.ask_for_failover,
}


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_a_url_that_names_only_the_primary_outlasts_it(tmp_path, fail):
    with Shard(tmp_path / "cluster") as shard, Project(tmp_path, InCluster(shard, "shop")) as project:
        project.url = f"{shard.primary.url}?socket_timeout=1"
        jobs = project.define("held = app.job(gated, name='held', result_ttl=60, limits=[Concurrency(1)])")
        master = project.start()
        handles = [jobs.held.enqueue(number) for number in range(3)]
        project.wait_for("start")
        written = project.redis.info("replication")["master_repl_offset"]
        project.redis = shard.replica_client()
        wait_for(lambda: project.redis.info("replication")["master_repl_offset"] >= written, "the replica to have it")

        fail(shard)
        project.open_gate()

        def enqueue():
            with contextlib.suppress(EnqueueError):
                return jobs.held.using(jid="after").enqueue(3)

        handles.append(wait_for(enqueue, "an enqueue to succeed"))
        assert [handle.result(timeout=30) for handle in handles] == [None] * 4
        wait_for(shard.has_failed_over, "the failover")
        assert master.stop() == 0
        assert sorted(project.values("start")) == [0, 1, 2, 3]
        assert project.leftovers() == []
