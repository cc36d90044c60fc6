"""Thousands of coroutines, and hundreds of threads, share one thread and a few connections."""

import asyncio
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkfetch import ConfigError, DuplicateJob, EnqueueError, ForkfetchError, JobFailed, ResultTimeout
from forkfetch.producer.multiplexer import THREAD_NAME
from forkfetch.testing import capture
from harness.proxy import Proxy
from harness.servers import RedisServer
from harness.waiting import wait_for

JOBS = """
@app.job(result_ttl=60)
def double(n: int) -> int:
    return 2 * n

@app.job(unique=Unique())
def once(key): ...

@app.job(unique=Unique(on_conflict="raise"))
def strict(key): ...
"""


def connections_made(project):
    return project.redis.info("stats")["total_connections_received"]


def reads(project):
    """One for each job whose status is read."""
    return project.redis.info("commandstats").get("cmdstat_get", {"calls": 0})["calls"]


def thread_has_ended():
    return THREAD_NAME not in [thread.name for thread in threading.enumerate()]


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)


async def behind_a_call(proxy, jobs, *calls):
    """Start tasks that pile up while the reply to another is held. Releasing the trap sends them as one bundle."""
    trap = proxy.set_trap("late reply", b"ahead")
    ahead = asyncio.create_task(jobs.noop.using(queue="ahead").aenqueue())
    await until(trap.answered.is_set)
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0)
    return trap, [ahead, *tasks]


async def outcomes_of_a_bundle(proxy, jobs, *calls):
    trap, tasks = await behind_a_call(proxy, jobs, *calls)
    trap.release()
    return (await asyncio.gather(*tasks, return_exceptions=True))[1:]


@pytest.fixture
def proxy(project):
    with Proxy(project.server.port) as started:
        project.url = started.url
        yield started


def test_2000_coroutines_use_one_thread_and_one_connection(project):
    jobs = project.define(JOBS)
    connections, threads = connections_made(project), threading.active_count()

    async def call(n):
        return await (await jobs.double.aenqueue(n)).aresult(60)

    async def main():
        results = asyncio.gather(*map(call, range(2000)))
        await until(lambda: project.redis.llen("queue:default") == 2000 and reads(project) > 4000)
        assert threading.active_count() <= threads + 1
        assert connections_made(project) == connections + 1
        assert [job["args"] for job in project.queued()] == [[n] for n in range(2000)]
        project.start()
        return await results

    assert asyncio.run(main()) == list(range(0, 4000, 2))
    wait_for(thread_has_ended)


def test_100_threads_share_11_connections_and_those_that_wait_hold_up_no_other(project):
    jobs = project.define(JOBS)
    connections = connections_made(project)
    with ThreadPoolExecutor(100) as threads:
        results = [threads.submit(lambda n: jobs.double.enqueue(n).result(30), n) for n in range(100)]
        wait_for(lambda: project.redis.llen("queue:default") == 100)
        wait_for(lambda: project.redis.info("clients")["blocked_clients"] == 3)
        assert jobs.double.enqueue(0).status() == "queued"
        assert connections_made(project) <= connections + 11
        project.start()
        assert [result.result() for result in results] == list(range(0, 200, 2))


def test_each_of_a_bundle_gets_its_own_outcome(project, proxy):
    jobs = project.define(JOBS)
    project.redis.set("queue:taken", "by another program")
    calls = [
        jobs.noop.aenqueue(0),
        jobs.strict.aenqueue(1),
        jobs.strict.aenqueue(1),
        jobs.noop.using(queue="taken").aenqueue(),
        jobs.double.using(queue="taken").aenqueue(0),
        jobs.once.aenqueue(2),
        jobs.once.aenqueue(2),
        jobs.noop.aenqueue(3),
        jobs.noop.aenqueue(4),
        jobs.noop.aenqueue("5" * 2_000_000),
    ]
    plain, strict, raised, *refused, once, twin, third, fourth, large = asyncio.run(
        outcomes_of_a_bundle(proxy, jobs, *calls)
    )
    assert isinstance(raised, DuplicateJob) and strict.jid in str(raised)
    assert [(type(error), "queue:taken" in str(error)) for error in refused] == [(EnqueueError, True)] * 2
    assert (once.duplicate, twin.duplicate, twin.jid) == (False, True, once.jid)
    assert [job["jid"] for job in project.queued()] == [h.jid for h in (plain, strict, once, third, fourth, large)]


def test_each_wait_of_a_bundle_ends_in_its_own_way(project, proxy):
    jobs = project.define(JOBS)
    cancelled, queued = jobs.double.enqueue(1), jobs.double.enqueue(2)
    cancelled.cancel()
    project.redis.lpush("forkfetch:result:taken", "by another program")
    handles = [cancelled, queued, jobs.noop.enqueue(), *map(jobs.app.handle, ["nobody", "taken", "\ud800"])]
    errors = asyncio.run(outcomes_of_a_bundle(proxy, jobs, *(handle.aresult(0.05) for handle in handles)))
    expected = [JobFailed, ResultTimeout, ConfigError, JobFailed, ForkfetchError, UnicodeError]
    assert all(map(isinstance, errors, expected)), errors


def test_a_bundle_whose_reply_is_lost_is_not_sent_again(project, proxy):
    jobs = project.define(JOBS)

    async def main():
        trap, tasks = await behind_a_call(proxy, jobs, jobs.double.aenqueue(1), jobs.noop.aenqueue(2))
        proxy.set_trap("lost reply", b"jobs.double")
        trap.release()
        errors = (await asyncio.gather(*tasks, return_exceptions=True))[1:]
        assert ["may or may not" in str(error) for error in errors] == [True, True]
        await jobs.noop.aenqueue(3)

    asyncio.run(main())
    assert [job["args"] for job in project.queued()] == [[1], [2], [3]]


@pytest.mark.single_server
def test_a_bundle_that_meets_a_replica_goes_to_the_new_primary(project, proxy, tmp_path):
    jobs = project.define(JOBS)

    async def main(primary):
        trap, tasks = await behind_a_call(proxy, jobs, jobs.double.aenqueue(1), jobs.noop.aenqueue(2))
        project.redis.replicaof("127.0.0.1", primary.port)
        proxy.server_port = primary.port
        trap.release()
        await asyncio.gather(*tasks)

    with RedisServer(tmp_path / "primary") as primary, primary.client() as redis:
        asyncio.run(main(primary))
        assert redis.llen("queue:default") == 2


def test_cancelling_some_leaves_the_others_and_the_thread_is_not_kept_for_them(project, proxy):
    jobs = project.define(JOBS)

    async def main():
        trap, (sent, unsent, kept) = await behind_a_call(proxy, jobs, jobs.double.aenqueue(1), jobs.double.aenqueue(2))
        sent.cancel(), unsent.cancel()
        trap.release()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for((await kept).aresult(), 0.05)

    asyncio.run(main())
    wait_for(thread_has_ended, timeout=3)
    assert [job["args"] for job in project.queued()] == [[2]]


def test_a_wait_outlasts_a_restart_of_redis_and_an_enqueue_meanwhile_fails(project):
    jobs = project.define(JOBS)
    handle = jobs.double.enqueue(1)
    project.redis.save()

    async def main():
        waiting = asyncio.create_task(handle.aresult(30))
        await until(lambda: reads(project) > 1)
        project.server.kill()
        with pytest.raises(EnqueueError):  # It may be the one that finds the connection dead.
            await jobs.noop.aenqueue()
        with pytest.raises(EnqueueError, match="Nothing was enqueued"):
            await jobs.noop.aenqueue()
        project.server.start()
        assert handle.cancel()
        with pytest.raises(JobFailed, match="cancelled"):
            await waiting

    asyncio.run(main())


def test_callers_do_not_time_out_one_after_another_while_redis_is_silent(project):
    project.url += "?socket_timeout=0.1"
    jobs = project.define(JOBS)
    project.server.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(400) as threads:
        began = time.monotonic()
        errors = [call.exception() for call in [threads.submit(jobs.noop.enqueue) for _ in range(400)]]
        assert time.monotonic() - began < 4  # In turn they would take 5 s.
    project.server.process.send_signal(signal.SIGCONT)
    assert all("Nothing was enqueued" in str(error) for error in errors)
    assert project.queued() == []


def test_loops_and_forks_share_an_app_that_is_in_use(project):
    project.define(JOBS)
    script = """if True:
        import asyncio, multiprocessing, threading, jobs

        async def in_order(who):
            for n in range(50):
                await jobs.noop.aenqueue([who, n])

        def produce(who):
            asyncio.run(in_order(who))

        produce(0)
        threads = [threading.Thread(target=produce, args=[n]) for n in (1, 2)]
        forks = [multiprocessing.get_context("fork").Process(target=produce, args=[n]) for n in (3, 4)]
        for each in (*threads, *forks):
            each.start()
        for each in (*threads, *forks):
            each.join()

        loop = asyncio.new_event_loop()  # A wait that is never finished must not keep the process.
        loop.run_until_complete(asyncio.wait([loop.create_task(jobs.double.enqueue(0).aresult())], timeout=0.02))
    """
    assert project.run(sys.executable, "-c", script).returncode == 0
    sent = [job["args"][0] for job in project.queued()[:-1]]
    assert sorted(sent, key=lambda each: each[0]) == [[who, n] for who in range(5) for n in range(50)]


def test_a_job_that_times_out_in_aresult_keeps_its_worker(project):
    jobs = project.define(
        JOBS
        + """
@app.job(timeout=0.2, retries=0)
async def waits():
    note("start")
    await (await double.using(queue="unserved").aenqueue(1)).aresult()
"""
    )
    jobs.waits.enqueue(), jobs.quick.enqueue()
    project.start("--queues", "default")
    assert project.wait_for("done")[0]["pid"] == project.events("start")[0]["pid"]


def test_in_capture_aresult_runs_the_jobs(project):
    jobs = project.define(
        """
        @app.job(result_ttl=60)
        async def factorial(n):
            return n * await (await factorial.aenqueue(n - 1)).aresult() if n else 1
        """
    )

    async def main():
        return await asyncio.gather(*[(await jobs.factorial.aenqueue(n)).aresult() for n in range(4)])

    with capture(jobs.app):
        assert asyncio.run(main()) == [1, 1, 2, 6]
    assert project.redis.keys() == []
