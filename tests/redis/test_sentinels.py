"""Following the primary that Sentinel names, and doing without Sentinels that are away."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkfetch import App, EnqueueError
from harness.sentinels import SERVICE, Sentinel, SentinelGroup
from harness.servers import RedisServer
from harness.waiting import wait_for

ASKING = "+sentinel|get-master-addr-by-name"


@pytest.fixture
def sentinels(tmp_path, server):
    """Three that watch the server. With a quorum that they cannot reach, they name what they are told to."""
    watch = f"sentinel monitor {SERVICE} 127.0.0.1 {server.port} 9", f"user me on >pw -@all {ASKING}"
    with contextlib.ExitStack() as cleanup:
        yield [cleanup.enter_context(Sentinel(tmp_path / f"sentinel-{n}", *watch)) for n in range(3)]


@pytest.fixture
def successor(tmp_path):
    with RedisServer(tmp_path / "successor") as started:
        yield started


def url_of(sentinels):
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in sentinels)
    return f"redis+sentinel://{hosts}/{SERVICE}?sentinel_username=me&sentinel_password=pw"


def name_primary(sentinel, server):
    with sentinel.client() as client:
        client.sentinel_remove(SERVICE)
        client.sentinel_monitor(SERVICE, "127.0.0.1", server.port, 9)


def queued(server):
    with server.client() as client:
        return client.llen("queue:default")


def our_connections(sentinel):
    with sentinel.client() as client:
        return [each["id"] for each in client.client_list() if each["user"] == "me"]


def stay_idle():
    """Until Sentinel's last answer is too old to go by. Only time does that."""
    time.sleep(0.15)


@pytest.mark.parametrize("trial", ["restarted", "restricted"])
def test_nothing_goes_to_the_old_primary_after_a_planned_failover(tmp_path, trial):
    with SentinelGroup(tmp_path, sentinels=1) as group:
        app = App(redis_url=group.restricted_url if trial == "restricted" else group.url)
        app.enqueue("before")
        if trial == "restarted":
            group.restart_sentinels()
        wait_for(lambda: queued(group.replica) == 1, "the replica to catch up")
        group.ask_for_failover()
        wait_for(group.has_failed_over, "the failover")
        stay_idle()
        app.enqueue("after")
        assert (queued(group.primary), queued(group.replica)) == (1, 2)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_next_sentinel_is_asked_when_one_is_lost_and_is_then_kept(server, sentinels, successor, fate):
    app = App(redis_url=url_of(sentinels))
    app.enqueue("before")
    sentinels[0].process.send_signal(fate)
    name_primary(sentinels[1], successor)
    stay_idle()
    app.enqueue("after")
    sentinels[0].restart()  # It still names the old one.
    stay_idle()
    app.enqueue("later")
    assert (queued(server), queued(successor)) == (1, 2)


def test_threads_share_one_connection_to_a_sentinel_and_each_follows_it(server, sentinels, successor):
    app, together = App(redis_url=url_of(sentinels)), threading.Barrier(16)

    def burst():
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda _: (together.wait(), app.enqueue("any")), range(16)))

    burst()
    name_primary(sentinels[0], successor)
    stay_idle()
    burst()
    assert (queued(server), queued(successor)) == (16, 16)
    wait_for(lambda: [len(our_connections(each)) for each in sentinels] == [1, 0, 0], "one connection", timeout=5)


def test_a_fork_leaves_its_parents_connection_alone(server, sentinels):
    app = App(redis_url=url_of(sentinels))
    app.enqueue("parent")
    [parents] = our_connections(sentinels[0])
    stay_idle()
    if not (child := os.fork()):
        try:
            app.enqueue("child")
            os._exit(len(our_connections(sentinels[0])))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    app.enqueue("parent")
    wait_for(lambda: our_connections(sentinels[0]) == [parents], "the child's to close", timeout=5)
    assert queued(server) == 3


def test_each_process_of_a_master_has_one_connection_and_outlasts_every_sentinel(project, sentinels):
    project.url = url_of(sentinels)
    jobs = project.define()
    master = project.start("--queues", "default,a,b,c,d", "--max-jobs", 2).wait_until_idle()
    stay_idle()  # A worker inherits its master's answer.
    jobs.quick.enqueue()
    wait_for(lambda: len(our_connections(sentinels[0])) == 4, "this test, the master, the housekeeper and a worker")
    for sentinel in sentinels:
        sentinel.kill()
    master.wait_for_log("a failover would go unnoticed")
    jobs.quick.enqueue_many([(), ()])  # The second takes a new worker, and so a new connection.
    project.wait_for("done", 3)
    assert master.stop() == 0
    assert "Lost Redis" not in master.log


@pytest.mark.alone
def test_silent_sentinels_cost_little_and_are_asked_again(server, sentinels, successor):
    app = App(redis_url=url_of(sentinels))
    app.enqueue("before")
    for sentinel in sentinels:
        sentinel.process.send_signal(signal.SIGSTOP)
    waits, began = [], time.monotonic()
    while (started := time.monotonic()) < began + 2.9:
        app.enqueue("meanwhile")
        waits.append(time.monotonic() - started)
    assert max(waits) < 0.8
    assert sum(wait > 0.2 for wait in waits) == 2
    for sentinel in sentinels:
        sentinel.process.send_signal(signal.SIGCONT)
        name_primary(sentinel, successor)
    wait_for(lambda: app.enqueue("after") and queued(successor), "the new primary to be found", timeout=10)


def test_a_user_that_may_not_ask_is_told_the_rule(sentinels, caplog):
    running = App(redis_url=url_of(sentinels))
    running.enqueue("before")
    for sentinel in sentinels:
        sentinel.client().execute_command("ACL", "SETUSER", "me", "-@all", "+ping")
    with pytest.raises(EnqueueError, match="Nothing was enqueued") as error:
        App(redis_url=url_of(sentinels)).enqueue("any")
    assert ASKING in str(error.value)
    wait_for(lambda: running.enqueue("after") and ASKING in caplog.text, "the warning", timeout=10)
