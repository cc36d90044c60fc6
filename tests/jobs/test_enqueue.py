"""The producer's side."""

import asyncio
import json
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkfetch import ConfigError, EnqueueError
from harness.waiting import wait_for


def test_a_payload_is_in_sidekiqs_format(project):
    jobs = project.define("""
        @app.job(name="Billing::InvoiceJob", queue="billing", retries=5)
        def invoice(order_id: int, resend: bool = False): ...
    """)
    before = time.time()
    handle = jobs.invoice.using(meta={"trace": "abc"}).enqueue(7, resend=True)
    [payload] = project.queued("billing")
    assert re.fullmatch("[0-9a-f]{24}", handle.jid)
    assert before <= payload.pop("created_at") == payload.pop("enqueued_at") <= time.time()
    assert payload == {
        "class": "Billing::InvoiceJob", "args": [7], "kwargs": {"resend": True}, "queue": "billing",
        "jid": handle.jid, "retry": 5, "meta": {"trace": "abc"},
    }  # fmt: skip
    assert project.redis.smembers("queues") == {b"billing"}


def test_enqueue_by_name_uses_the_definition_if_there_is_one(project):
    jobs = project.define("""
        @app.job(queue="mail", retries=2)
        def send(to: str): ...
    """)
    jobs.app.enqueue("Mail::WelcomeJob", args=(7,), queue="ruby", retries=0)
    jobs.app.enqueue("jobs.send", kwargs={"to": "a"})
    assert [(job["class"], job["args"], job["retry"]) for job in project.queued("ruby")] == [
        ("Mail::WelcomeJob", [7], 0)
    ]
    assert [(job["kwargs"], job["retry"]) for job in project.queued("mail")] == [({"to": "a"}, 2)]
    with pytest.raises(TypeError, match="Argument 'to'"):
        jobs.app.enqueue("jobs.send", args=[1])
    with pytest.raises(TypeError, match="args must be a tuple or a list"):
        jobs.app.enqueue("Mail::WelcomeJob", args="abc")
    with pytest.raises(TypeError, match="set result_ttl in its"):
        jobs.app.enqueue("jobs.send", args=["a"], result_ttl=1)


def test_included_modules_are_imported_by_the_worker_and_by_a_producer_that_names_their_job(project):
    project.define(options="include=['shop_mail']")
    (project.folder / "shop_mail.py").write_text(
        "from jobs import app, note\n@app.job(queue='mail')\ndef send(to):\n    note('sent', to)"
    )
    script = "import jobs; jobs.app.enqueue('shop_mail.send', args=['a'])"
    assert project.run(sys.executable, "-c", script).returncode == 0
    assert len(project.queued("mail")) == 1
    project.burst()
    assert project.values("sent") == ["a"]


def test_enqueue_many_streams_in_order(project):
    jobs = project.define()
    seen_midway = []

    def calls():
        for n in range(2500):
            if n == 1500:
                seen_midway.append(project.redis.llen("queue:default"))
            yield (n,)

    assert jobs.noop.enqueue_many(calls()) == 2500
    assert seen_midway == [1000]
    assert [job["args"] for job in project.queued()] == [[n] for n in range(2500)]
    assert jobs.noop.enqueue_many([]) == 0


KEEPING = """
    @app.job(result_ttl=60)
    def kept(n: int): return n

    @app.job(result_ttl=60)
    def other(n: int): return n
"""


def stored_for(project, enqueue):
    """What is queued, and what is recorded of each job, without the parts that are new for each enqueue."""
    project.redis.flushall()
    enqueue()
    lists = sorted(project.redis.scan_iter(_type="list"))
    stored = {}
    for key in lists:
        for text in project.redis.lrange(key, 0, -1):
            job = json.loads(text)
            assert project.redis.hget("forkfetch:payloads", job["jid"]) == text
            record = project.redis.hget("forkfetch:records", job["jid"])
            token, details, place = re.fullmatch(rb"(\w+) (.*)\nqueued \S+ (.*)", record).groups()
            assert job["forkfetch"].startswith(token.decode() + "|")
            stored.setdefault(key, []).append((job["args"], json.loads(details), json.loads(place)))
    return stored, project.redis.smembers("queues"), project.redis.hlen("forkfetch:records")


@pytest.mark.parametrize("odd_one", ["kept", "other", "kept.using(priority=3)", "kept.using(queue='far')"])
def test_jobs_with_results_are_stored_alike_whether_enqueued_together_or_not(project, odd_one):
    jobs = project.define(KEEPING)
    calls = [(eval(odd_one, vars(jobs)) if n % 7 == 3 else jobs.kept, n) for n in range(450)]
    together = stored_for(project, lambda: jobs.kept.enqueue_many(job.bind(n) for job, n in calls))
    assert together == stored_for(project, lambda: [job.enqueue(n) for job, n in calls])
    assert sum(map(len, together[0].values())) == together[2] == 450


@pytest.mark.parametrize("key", ["queue:default", "forkfetch:records", "forkfetch:payloads"])
def test_a_key_of_the_wrong_type_leaves_nothing_of_many_jobs_with_results(project, key):
    jobs = project.define(KEEPING)
    project.redis.set(key, "another program's")
    with pytest.raises(EnqueueError, match="WRONGTYPE"):
        jobs.kept.enqueue_many([(1,), (2,)])
    assert project.redis.exists("queue:default", "forkfetch:records", "forkfetch:payloads") == 1


def test_whatever_stops_enqueue_many_says_how_many_got_in(project):
    jobs = project.define()
    with pytest.raises(TypeError, match="Argument 'value'") as refusal:
        jobs.noop.enqueue_many((n if n != 1200 else b"bytes",) for n in range(3000))
    assert refusal.value.enqueued == project.redis.llen("queue:default") == 1000
    with pytest.raises(TypeError, match="a tuple of arguments or a bound call for each job, not a str"):
        jobs.noop.enqueue_many(["ab"])

    def calls():
        yield from [(1,)] * 2000
        project.server.kill()
        yield (1,)

    with pytest.raises(EnqueueError) as failure:
        jobs.noop.enqueue_many(calls())
    assert failure.value.enqueued == 2000


def test_aenqueue_leaves_the_loop_free_while_redis_is_slow(project):
    jobs = project.define()
    redis = project.server.process

    async def main():
        redis.send_signal(signal.SIGSTOP)
        task = asyncio.create_task(jobs.noop.aenqueue(1))
        await asyncio.sleep(0.2)
        assert not task.done()
        redis.send_signal(signal.SIGCONT)
        return await task

    assert [asyncio.run(main()).jid] == [job["jid"] for job in project.queued()]


TRACKED = """
@app.job(result_ttl=60)
def tracked(who): ...

def produce(who):
    "Replies of two shapes, so that one read by the wrong caller would show."
    for _ in range(100):
        assert tracked.enqueue(who).status() == "queued"
"""


def assert_each_produced_100(project, producers):
    queued = project.queued()
    assert sorted(job["args"][0] for job in queued) == sorted(list(producers) * 100)
    assert len({job["jid"] for job in queued}) == len(queued)


def test_threads_share_an_app(project):
    jobs = project.define(TRACKED)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(jobs.produce, range(8)))
    assert_each_produced_100(project, range(8))


def test_forks_share_an_app_that_has_connected_and_is_in_use(project):
    project.define(TRACKED)
    script = """if True:
        import multiprocessing, threading, jobs
        jobs.produce(0)
        thread = threading.Thread(target=jobs.produce, args=[1])
        children = [multiprocessing.get_context("fork").Process(target=jobs.produce, args=[n]) for n in (2, 3, 4)]
        for each in (thread, *children):
            each.start()
        jobs.produce(5)
        for each in (thread, *children):
            each.join()
    """
    assert "Traceback" not in project.run(sys.executable, "-c", script).stderr
    assert_each_produced_100(project, range(6))


def test_an_interrupted_call_leaves_no_reply_for_the_next(project):
    jobs = project.define(TRACKED)
    handle = jobs.tracked.enqueue(0)

    def interrupt():
        wait_for(lambda: project.redis.info("clients")["blocked_clients"])
        os.kill(os.getpid(), signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            handle.result()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert handle.cancel()
    assert handle.status() == "cancelled"


def test_on_commit_without_django_says_so(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "django.db.transaction", None)
    with pytest.raises(ConfigError, match="Django is not installed"):
        project.define().noop.using(on_commit=True).enqueue()
    assert project.queued() == []
