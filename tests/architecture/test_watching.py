"""An idle worker that waits in Redis, with its fetch sent behind the wait."""

import signal

import pytest

from forkfetch.admin import Admin
from harness.fleet import is_running, send
from harness.proxy import Proxy
from harness.waiting import wait_for

pytestmark = pytest.mark.single_server


def fetches_held(project, queues=1):
    """The master keeps a connection for each queue, so one more is a worker's."""
    clients = [client for client in project.redis.client_list() if client["cmd"] == "blmove"]
    return [client["id"] for client in clients if "b" in client["flags"]] if len(clients) > queues else []


def start_watching(project, *flags, source="", queues=1, **options):
    jobs = project.define(source)
    master = project.start(*flags, ttl=None, **options).wait_until_idle()
    jobs.quick.enqueue("first")
    project.wait_for("done")
    wait_for(lambda: fetches_held(project, queues), "a worker to watch")
    return jobs, master


def test_a_job_starts_without_its_master_and_has_been_admitted(project):
    source = "kept = app.job(gated, name='kept', result_ttl=60, limits=[Concurrency(1)])"
    jobs, master = start_watching(project, source=source)
    master.signal(signal.SIGSTOP)
    handle = jobs.kept.enqueue()
    project.wait_for("start")
    assert handle.status() == "running" and len(project.redis.keys("forkfetch:permits:*")) == 1
    master.signal(signal.SIGCONT)
    project.open_gate()
    assert handle.result(30) is None
    assert (master.stop(), project.leftovers()) == (0, [])


def test_a_burst_is_shared_among_the_workers(project):
    jobs, _ = start_watching(project, workers=3)
    jobs.gated.enqueue_many((n,) for n in range(3))
    assert len({event["pid"] for event in project.wait_for("start", 3)}) == 3


def test_it_watches_again_when_its_wait_runs_out(project):
    jobs, _ = start_watching(project)
    [client] = fetches_held(project)
    project.redis.config_resetstat()
    project.redis.client_unblock(client)
    wait_for(lambda: "cmdstat_lmove" in project.redis.info("commandstats") and fetches_held(project) == [client])
    jobs.quick.enqueue("second")
    project.wait_for("done", 2)


@pytest.mark.alone
@pytest.mark.parametrize("options", [{"queue": "other"}, {"priority": 1}], ids=str)
def test_the_only_worker_is_called_off_for_a_job_from_elsewhere_and_does_not_watch_again(project, options):
    jobs, master = start_watching(project, "--queues", "default,other", queues=2)
    jobs.quick.using(**options).enqueue("elsewhere")
    project.wait_for("done", 2, timeout=2)
    jobs.quick.enqueue("back")
    project.wait_for("done", 3, timeout=2)
    master.wait_until_idle()
    wait_for(lambda: project.redis.info("clients")["blocked_clients"] == 3, "the master to watch all three")
    assert fetches_held(project, 2) == [] and project.values("done") == ["first", "elsewhere", "back"]


@pytest.mark.alone
def test_a_stop_does_not_wait_for_it_and_leaves_later_jobs_alone(project):
    jobs, master = start_watching(project)
    master.signal(signal.SIGTERM)
    assert master.wait(2) == 0
    jobs.quick.enqueue("later")
    assert len(project.queued()) == 1 and project.leftovers() == []


def test_it_takes_nothing_from_a_paused_queue(project):
    jobs, _ = start_watching(project)
    with Admin(project.url) as admin:
        admin.pause("default")
        project.redis.config_resetstat()
        jobs.quick.enqueue("held")
        wait_for(lambda: project.redis.info("commandstats").get("cmdstat_smembers", {"calls": 0})["calls"] > 3)
        assert len(project.queued()) == 1
        admin.resume("default")
    project.wait_for("done", 2)


def test_a_job_that_is_handed_to_a_worker_which_then_dies_runs_once(project):
    jobs, master = start_watching(project)
    [worker] = master.children("worker")
    send(worker, signal.SIGSTOP)
    jobs.quick.enqueue("second")
    wait_for(project.working)
    send(worker, signal.SIGKILL)
    project.wait_for("done", 2)
    assert (master.stop(), project.values("done"), project.leftovers()) == (0, ["first", "second"], [])


def test_a_job_that_is_handed_to_a_stopped_worker_goes_to_another_and_runs_once(project):
    source = "kept = app.job(quick, name='kept', result_ttl=60, limits=[Concurrency(1)])"
    jobs, master = start_watching(project, source=source)
    [worker] = master.children("worker")
    send(worker, signal.SIGSTOP)
    handle = jobs.kept.enqueue("second")
    wait_for(project.working)
    other = project.start()
    assert handle.result(30) is None
    send(worker, signal.SIGCONT)
    wait_for(lambda: not is_running(worker), "the worker to leave")
    master.wait_until_idle()
    assert (master.stop(), other.stop(), project.leftovers()) == (0, 0, [])
    assert project.values("done") == ["first", "second"] and "has not answered" in master.log


@pytest.mark.parametrize("mishap", ["large job", "scripts flushed", "connection killed", "lost reply"])
def test_a_fetch_whose_reply_is_not_read_is_sent_again(project, mishap):
    with Proxy(project.server.port) as proxy:
        jobs, master = start_watching(project, "--redis-url", proxy.url)
        value = "x" * (1_000_000 if mishap == "large job" else 1)
        if mishap == "scripts flushed":
            project.redis.script_flush()
        elif mishap == "connection killed":
            project.redis.client_kill_filter(_id=fetches_held(project)[0])
        elif mishap == "lost reply":
            proxy.silence()
        jobs.quick.enqueue(value)
        if mishap == "lost reply":
            wait_for(project.working)
            proxy.cut()
            proxy.restore()
        project.wait_for("done", 2)
        assert (master.stop(), project.values("done"), project.leftovers()) == (0, ["first", value], [])
        assert "exited" not in master.log
