"""However a job ends, its lock, its status and its hooks agree with what Redis holds."""

import signal
import time

import pytest

from forkfetch import App, JobFailed, Unique
from forkfetch.testing import capture
from harness.proxy import Proxy
from harness.waiting import wait_for
from tests.support.state import locks

UNIQUE_AND_TRACKED = "only = app.job(quick, name='only', unique=Unique({}), result_ttl=60)"


@pytest.mark.parametrize(
    ("option", "value", "reason"),
    [("max_payload_bytes=1000", "x" * 2000, "the limit is 1,000"), ("max_nesting=3", [[[]]], "deeper than 3")],
)
def test_a_job_past_the_workers_limits_frees_its_lock_and_fails_its_result(project, option, value, reason):
    handle = project.define(UNIQUE_AND_TRACKED.format("")).only.enqueue(value)
    [text] = project.redis.lrange("queue:default", 0, -1)
    project.define(UNIQUE_AND_TRACKED.format(""), options=option)
    project.burst("--reaper", "none")
    with pytest.raises(JobFailed, match=f"is dead: .*{reason}"):
        handle.result(timeout=0)
    assert (locks(project), project.redis.zrange("dead", 0, -1)) == ([], [text])


def test_so_does_a_job_whose_arguments_are_not_json(project):
    handle = project.define(UNIQUE_AND_TRACKED.format("")).only.enqueue(12345)
    project.redis.lpush("queue:default", project.redis.rpop("queue:default").replace(b"[12345]", b"[1e999]"))
    project.burst("--reaper", "none")
    assert (handle.status(), locks(project)) == ("dead", [])


@pytest.mark.parametrize("options", ["", "unique=Unique('until_executing')"])
def test_another_producers_job_that_dies_before_it_is_called_has_a_status(project, options):
    jobs = project.define(f"""
        @app.job(result_ttl=60, retries=0, {options})
        def typed(count: int): ...
    """)
    jid = project.push("jobs.typed", "seven")
    project.burst()
    with pytest.raises(JobFailed, match="is dead: TypeError"):
        jobs.app.handle(jid).result(timeout=0)


def test_a_rejected_duplicate_is_dead_to_its_own_handle(project):
    jobs = project.define(UNIQUE_AND_TRACKED.format("on_conflict='reject'"))

    def rejected(dead):
        jobs.only.enqueue(), jobs.only.enqueue()
        with pytest.raises(JobFailed, match="is dead: DuplicateJob"):
            jobs.app.handle(dead()).result(timeout=0)

    rejected(lambda: project.stored("dead")[0]["jid"])
    with capture(jobs.app) as captured:
        rejected(lambda: captured.dead[0].jid)


FAILS_THE_FIRST_TIME = """
    app.on_error(lambda job, error: note("hook", "error"))
    app.on_dead(lambda job, error: note("hook", "dead"))

    @app.job(retries={}, result_ttl=60)
    def once_too_often():
        first = not (HERE / "events").exists()
        note("start")
        if first:
            wait_for_gate()
            raise {}
        return 7
"""


@pytest.mark.parametrize(("retries", "error"), [(0, "ValueError"), (1, "ValueError"), (0, "Discard")])
def test_a_run_whose_job_has_been_taken_over_reports_no_outcome(project, retries, error):
    handle = project.define(FAILS_THE_FIRST_TIME.format(retries, error)).once_too_often.enqueue()
    lapsed = project.start(ttl=1)
    project.wait_for("start")
    other = project.start().wait_until_idle()
    lapsed.signal(signal.SIGSTOP)
    assert handle.result(30) == 7
    lapsed.signal(signal.SIGCONT)
    project.open_gate()
    lapsed.wait_until_idle()
    assert [lapsed.stop(), other.stop()] == [0, 0]
    assert project.values("hook") == project.stored("dead") == project.stored("retry") == []
    assert not any(words in lapsed.log for words in ("dead set", "retrying in", "discarded"))
    assert f"no longer held the job, so that was not stored: {error}" in lapsed.log
    assert (handle.status(), project.redis.get("stat:failed")) == ("succeeded", None)


@pytest.mark.parametrize(
    ("mishap", "hooks", "logged"),
    [("late reply", ["error", "dead"], "moved to the dead set"), ("late request", [], "may not have been stored")],
)
def test_a_failure_in_doubt_when_its_master_lapses_is_told_only_if_it_was_stored(project, mishap, hooks, logged):
    handle = project.define(FAILS_THE_FIRST_TIME.format(0, "ValueError")).once_too_often.enqueue()
    with Proxy(project.server.port) as proxy:
        lapsed = project.start(ttl=1, env={"REDIS_URL": proxy.url})
        [started] = project.wait_for("start")
        other = project.start().wait_until_idle()
        [worker] = lapsed.children("worker")
        trap = proxy.set_trap(mishap, b'"to":"dead"')
        project.open_gate()
        assert (trap.answered if hooks else trap.sprung).wait(30)
        worker.suspend()
        lapsed.signal(signal.SIGSTOP)
        other.wait_for_log("Unregistered")
        wait_for(lambda: handle.status() == ("dead" if hooks else "succeeded"))
        proxy.cut()
        lapsed.signal(signal.SIGCONT)
        worker.resume()
        lapsed.wait_for_log(logged)
        lapsed.wait_until_idle()
    assert [(each["value"], each["pid"]) for each in project.events("hook")] == [(h, started["pid"]) for h in hooks]


def test_a_failure_whose_reply_is_lost_is_told_once(project):
    project.define(FAILS_THE_FIRST_TIME.format(1, "ValueError")).once_too_often.enqueue()
    project.open_gate()
    with Proxy(project.server.port) as proxy:
        trap = proxy.set_trap("lost reply", b'"to":"retry"')
        master = project.burst(env={"REDIS_URL": proxy.url})
    assert trap.answered.is_set()
    assert (project.values("hook"), master.log.count("retrying in"), len(project.stored("retry"))) == (["error"], 1, 1)


@pytest.mark.parametrize("options", ["", "result_ttl=60", "limits=[Concurrency(9)]"])
@pytest.mark.parametrize("how", ["sync.enqueue(key)", "asyncio.run(sync.aenqueue(key))"])
def test_the_next_job_in_a_worker_finds_the_lock_of_the_one_before_it_free(project, options, how):
    jobs = project.define(f"""
        @app.job(unique=Unique(), {options})
        def sync(key):
            pass

        @app.job
        def change(key):
            note("duplicate", {how}.duplicate)
    """)
    jobs.noop.enqueue_many([()] * 1000)  # So that what follows is fetched together.
    for key in range(40):
        jobs.sync.enqueue(key), jobs.change.enqueue(key)
    project.burst()
    assert project.values("duplicate") == [False] * 40
    assert project.leftovers() == []


def test_it_finds_that_ones_result_too(project):
    jobs = project.define("""
        double = app.job(lambda n: 2 * n, name="double", result_ttl=60)
        read = app.job(lambda jid: note("result", app.handle(jid).result(timeout=0)), name="read")
    """)
    jobs.noop.enqueue_many([()] * 1000)
    for n in range(40):
        jobs.read.enqueue(jobs.double.enqueue(n).jid)
    project.burst()
    assert project.values("result") == list(range(0, 80, 2))


@pytest.mark.parametrize("kind", ["'until_executing'", "'until_and_while_executing'", "on_conflict='reschedule'"])
@pytest.mark.parametrize("ending", ["raise ValueError", "raise Requeue(600)", "os._exit(1)"])
@pytest.mark.long
def test_a_lock_that_is_taken_again_still_ends_its_ttl_after_the_enqueue(project, kind, ending):
    jobs = project.define(f"""
        @app.job(unique=Unique({kind}, ttl=100), backoff=lambda *_: 600)
        def only():
            {ending}
    """)
    jobs.only.enqueue()
    # As if it had been enqueued 60 s ago.
    [job], [key] = project.queued(), project.redis.keys("forkfetch:unique:*")
    text = project.redis.rpop("queue:default").decode()
    project.redis.lpush("queue:default", text.replace(repr(job["created_at"]), repr(job["created_at"] - 60)))
    project.redis.expire(key, 40)
    if "reschedule" in kind:  # It asks for its lock at each start, and here a run before has outlasted that.
        project.redis.lset("queue:default", 0, project.redis.lindex("queue:default", 0)[:-1] + b',"resumed":true}')
        project.redis.delete(key)
    master = project.start("--max-crashes", 9)
    wait_for(lambda: project.stored("retry") or project.stored("schedule"))
    assert master.stop() == 0
    assert 0 < project.redis.ttl(key) <= 40


def test_a_lock_whose_ttl_has_passed_is_not_taken_again(project):
    jobs = project.define("""
        @app.job(unique=Unique("until_executing", ttl=0.2))
        def only():
            gated()
            raise ValueError
    """)
    jobs.only.enqueue()
    enqueued = time.monotonic()
    project.start()
    wait_for(lambda: time.monotonic() - enqueued > 0.2)
    project.open_gate()
    project.wait_for_stored("retry")
    assert not jobs.only.using(delay=600).enqueue().duplicate


def test_nor_in_capture():
    app, duplicates = App(), []

    @app.job(unique=Unique("until_executing", ttl=2), backoff=lambda *_: 600)
    def only():
        raise ValueError

    probe = app.job(name="probe")(lambda: duplicates.append(only.using(delay=600).enqueue().duplicate))
    with capture(app) as jobs:
        only.using(delay=1.5).enqueue()
        probe.using(delay=1.9).enqueue(), probe.using(delay=2.1).enqueue()
        jobs.drain(limit=3, raise_errors=False)
    assert duplicates == [True, False]


KILLS_THE_TREE = """
    from dataclasses import dataclass

    def kill_tree(*_):
        if "REDIS_URL" in os.environ:  # In a worker.
            note("poison")
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)

    @dataclass
    class Order:
        __post_init__ = kill_tree

    @app.job
    def in_its_argument(order: Order): ...

    @app.job(limits=[Concurrency(1, key=kill_tree)])
    def in_its_key(order): ...
"""


@pytest.mark.parametrize("name", ["in_its_argument", "in_its_key"])
@pytest.mark.long
def test_a_job_that_kills_the_tree_before_its_first_line_is_buried_on_the_third_try(project, name):
    project.define(KILLS_THE_TREE)
    project.push(f"jobs.{name}", {})
    for _ in range(3):
        assert project.start().wait() == -signal.SIGKILL
    project.burst()
    assert [job["crashes"] for job in project.stored("dead")] == [len(project.events("poison"))] == [3]


@pytest.mark.parametrize("ending", ["Requeue()", "Requeue(0.01)", "Retry(0)", "ValueError"])
def test_a_run_that_ends_without_a_crash_clears_the_count(project, ending):
    project.define(f"""
        @app.job(backoff=lambda *_: 0)
        def long():
            note("start")
            run = len((HERE / "events").read_text().splitlines())
            if run == 1:
                raise {ending}
            os._exit(1) if run == 2 else note("done")
    """)
    project.push("jobs.long", crashes=2, crashed_at=1.0)
    master = project.start()
    wait_for(lambda: project.events("done") or project.stored("dead"))
    assert (project.stored("dead"), master.log.count("(crash 1 of 3)")) == ([], 1)
