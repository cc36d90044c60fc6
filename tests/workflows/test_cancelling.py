"""Cancelling jobs that wait or run, and whole batches; and jids of the caller's."""

import signal

import pytest

from forkfetch import BatchStatus, DuplicateJob, JobFailed
from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.workflows.conftest import HOOK, SOURCE, callbacks, labels, stop_when_drained

RUNNING = """
def react(how):
    note("told", how)
    if how == "raises":
        raise ValueError("while stopping")
    if how == "requeues":
        raise Requeue
    if how == "crashes":
        os._exit(1)
    return how == "returns"

def plain(how):
    note("start", how)
    try:
        while not current_job().stopping:
            time.sleep(0.005)
        raise Requeue
    except (JobCancelled, Requeue):
        if not react(how):
            raise

async def awaiting(how):
    note("start", how)
    try:
        await asyncio.sleep(60)
    except JobCancelled:
        if not react(how):
            raise

for function in (plain, awaiting):
    app.job(name=function.__name__, unique=Unique(), limits=[Concurrency(9)])(function)
    app.job(name=f"tracked {function.__name__}", result_ttl=60, timeout=60)(function)

app.on_error(lambda job, error: note("error", repr(error)))
"""


def script_calls(project):
    return project.redis.info("commandstats")["cmdstat_evalsha"]["calls"]


@pytest.mark.parametrize("name", ["plain", "tracked awaiting"])
def test_a_running_job_is_stopped_and_never_runs_again(project, flags, name):
    jobs = project.define(RUNNING + HOOK)
    master = project.start(*flags)
    ways = ["lets it through", "raises", "requeues", "crashes", "returns"]
    for count, how in enumerate(ways, 1):
        handle = jobs.app.enqueue(name, args=[how])
        project.wait_for("start", count)
        assert not handle.cancel()
        assert handle.cancel(running=True)
        project.wait_for("finish", count)
        assert not handle.cancel(running=True)
    stop_when_drained(project, master)
    assert project.values("start") == project.values("told") == ways
    assert [outcome for _, outcome in project.values("finish")] == ["cancelled"] * 4 + ["succeeded"]
    assert project.stored("retry") == project.stored("dead") == project.values("error") == project.leftovers() == []
    assert "its timeout" not in master.log
    assert (master.log.count(": cancelled\n"), master.log.count("cancelled, and raised ValueError")) == (3, 1)


def test_only_that_job_is_stopped(project):
    jobs = project.define(RUNNING)
    handles = [jobs.app.enqueue("tracked awaiting", args=[number]) for number in range(20)]
    project.start("--coroutines", 20)
    project.wait_for("start", 20)
    assert handles[7].cancel(running=True)
    with pytest.raises(JobFailed, match="is cancelled"):
        handles[7].result(30)
    assert [handle.status() for handle in handles].count("running") == 19
    assert project.values("told") == [7]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_job_is_not_requeued_by_a_master_that_stops_or_dies(project, number):
    source = """
@app.job
def deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    note("start")
    time.sleep(60)
"""
    jobs = project.define(source + HOOK)
    handle, master = jobs.deaf.enqueue(), project.start("--shutdown-timeout", 0)
    project.wait_for("start")
    assert handle.cancel(running=True)
    master.signal(number)
    master.wait()
    project.burst()
    assert (len(project.values("start")), project.values("finish")) == (1, [["deaf", "cancelled"]])
    assert project.leftovers() == []


def test_the_mark_of_a_plain_job_that_succeeds_anyway_is_dropped(project):
    jobs = project.define("@app.job\ndef returns():\n    try: gated()\n    except JobCancelled: pass")
    handle = jobs.returns.enqueue()
    project.start()
    project.wait_for("start")
    assert handle.cancel(running=True)
    wait_for(lambda: not project.redis.exists("forkfetch:cancelling") and not project.working(), "the mark to go")


@pytest.mark.parametrize("kind", ["result", "jid", "member"])
def test_a_tracked_job_deep_in_a_backlog_is_cancelled_without_a_search(project, flags, kind):
    source = "once = app.job(name='once', unique=Unique(key=()), result_ttl=60)(lambda value: note('done', value))"
    jobs = project.define(source + HOOK.replace("    note(", "    job.name == 'jobs.noop' or note("))
    jobs.app.handle("warm up").cancel()
    jobs.noop.enqueue_many([()] * 600)
    if kind == "member":
        jobs.app.batch([jobs.quick.bind("cancelled")])
        handle = jobs.app.handle(project.queued()[-1]["jid"])
    else:
        handle = (jobs.once if kind == "result" else jobs.quick.using(jid="mine")).enqueue("cancelled")
    jobs.noop.enqueue_many([()] * 600)
    before = script_calls(project)
    assert handle.cancel()
    assert script_calls(project) == before + 1
    assert not handle.cancel()
    assert kind == "member" or script_calls(project) == before + 2
    # Its lock and its jid are free at once.
    assert not (jobs.once if kind == "result" else jobs.quick.using(jid="mine")).enqueue("again").duplicate
    project.burst(*flags)
    assert project.values("done") == ["again"]
    assert [outcome for _, outcome in project.values("finish")] == ["cancelled", "succeeded"]
    assert project.leftovers() == []


def test_a_tracked_job_is_found_wherever_it_has_moved(project):
    source = """
@app.job(backoff=lambda *_: 600)
def fails():
    raise ValueError

limited = app.job(name="limited", limits=[Rate(1, per=600)])(lambda: None)
"""
    jobs = project.define(source)
    jobs.limited.enqueue()
    named = {"retry": jobs.fails, "waiting": jobs.limited, "schedule": jobs.noop.using(delay=600)}
    handles = [job.using(jid=name).enqueue() for name, job in named.items()]
    master = project.start()
    project.wait_for_stored("retry")
    wait_for(lambda: project.redis.keys("forkfetch:waiting:*"), "a job to wait")
    assert master.stop() == 0
    assert [handle.cancel() for handle in handles] == [True] * 3
    assert project.stored("retry") == project.stored("schedule") == []
    of_its_limit = b"forkfetch:waiting-queues:rate/600s limited()"  # It goes when the limit is next looked at.
    assert project.redis.keys("forkfetch:wai*") == [of_its_limit] and project.redis.keys("forkfetch:tombstones") == []


def test_cancelling_a_batch_stops_all_its_members_at_every_depth(project, flags):
    source = """
@app.job
def nests():
    current_job().batch.add([app_call("inner")], then=quick.bind("inner's callback"))

awaits = app.job(name="awaits")(awaiting)
app_call = awaits.bind
"""
    jobs = project.define(SOURCE + RUNNING + source)
    jobs.noop.using(queue="other").enqueue_many([()] * 600)
    waiting = [jobs.quick.using(queue="other").bind(number) for number in range(700)]
    batch = jobs.app.batch([jobs.nests.bind(), *waiting, jobs.quick.using(delay=600).bind()], **callbacks(jobs))
    jobs.noop.using(queue="other").enqueue_many([()] * 600)
    master = project.start(*flags, "--queues", "default")
    project.wait_for("start")
    assert batch.cancel()
    assert batch.wait(30) == BatchStatus("cancelled", 703, 0, 1, 702, 0)
    project.wait_for("callback")
    assert master.stop() == 0
    project.burst(*flags, "--queues", "other")
    assert (labels(project), project.values("told"), project.values("done")) == (["on_failure"], ["inner"], [])
    assert project.queued("other") == project.leftovers() == []


def test_cancelling_a_chain_drops_its_later_steps(project):
    jobs = project.define(SOURCE)
    chain = jobs.app.chain(*(jobs.quick.bind(number) for number in range(500)), **callbacks(jobs))
    assert chain.cancel()
    assert chain.status() == BatchStatus("cancelled", 500, 0, 0, 500, 0)
    assert [job["args"] for job in project.queued()] == [["on_failure"]]


@pytest.mark.parametrize("jid", ["order-7", 'ünï "quoted" \\ $1 %s', "x" * 200])
@pytest.mark.long
def test_a_jid_lets_one_job_in_until_that_has_left_no_record(project, jid):
    jobs = project.define(SOURCE)

    def send(job, *args):
        handle = job.using(jid=jid).enqueue(*args)
        assert handle.jid == jid
        return not handle.duplicate

    assert [send(jobs.quick, "x" * 70_000), send(jobs.quick, 2)] == [True, False]
    project.burst()
    assert [send(jobs.fail), send(jobs.quick, 3)] == [True, False]
    project.burst()
    assert not send(jobs.quick, 4)
    with Admin(project.url) as admin:
        admin.delete(admin.jobs("dead"))
    assert send(jobs.square, 5)
    project.burst()
    assert not send(jobs.square, 6)
    assert (len(project.values("done")), jobs.app.handle(jid).result()) == (1, 25)
    assert project.leftovers() == []


def test_sending_a_unique_job_again_under_its_jid_is_no_conflict(project):
    jobs = project.define("only = app.job(name='only', unique=Unique(on_conflict='raise'))(lambda: None)")
    assert [jobs.only.using(jid="a").enqueue().duplicate for _ in range(2)] == [False, True]
    with pytest.raises(DuplicateJob):
        jobs.only.using(jid="b").enqueue()


def test_a_master_that_is_stopping_still_stops_a_cancelled_job(project):
    handle, master = project.define(HOOK).gated.enqueue(), project.start("--shutdown-timeout", 600)
    project.wait_for("start")
    master.signal(signal.SIGTERM)
    master.wait_for_log("Stopping")
    assert handle.cancel(running=True)
    assert master.wait() == 0
    assert [job["args"][2] for job in project.queued()] == ["cancelled"]


def test_a_job_on_a_working_list_with_a_long_name_is_found_and_leaves_only_its_result(project):
    queue, jobs = "q" * 40, project.define(RUNNING)
    handle = jobs.app.enqueue("tracked plain", args=["lets it through"], queue=queue)
    project.start("--queues", queue)
    project.wait_for("start")
    with Admin(project.url) as admin:
        assert admin.job(handle.jid).state == "running"
    assert handle.cancel(running=True)
    with pytest.raises(JobFailed, match="is cancelled"):
        handle.result(30)
    assert queue.encode() not in project.redis.get(f"forkfetch:result:{handle.jid}")
    assert not project.redis.exists("forkfetch:records", "forkfetch:payloads")
