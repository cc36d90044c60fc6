"""The on_finish hooks: what they are told, and that they are told whoever ends the job."""

import textwrap

import pytest

from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.workflows.conftest import HOOK, SOURCE

DETAILS = """
import datetime

@app.job(retries=1, backoff=lambda *_: 0, result_ttl=60)
def dated(day: datetime.date, *, text):
    assert current_job().attempt == 2
    return "its result"

@app.middleware
def around(job, call_next):
    note("middleware", job.name)
    return call_next()

@app.on_finish
{kind} finished(job, outcome):
    assert current_job() is job
    known = [job.name, job.jid, job.queue, job.args[0].year, job.kwargs, job.meta, job.attempt, job.batch.id]
    note("finish", [*known, outcome, app.handle(job.jid).result(0)])
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_hook_gets_the_job_as_it_was_enqueued(project, flags, kind):
    jobs = project.define(DETAILS.format(kind=kind))
    text = '<script>"\\/\u00fc\n'
    call = jobs.dated.using(jid="mine", queue="other", meta={"a": "<"}).bind(jobs.datetime.date(2030, 1, 2), text=text)
    jobs.app.batch([call], id="the batch")
    project.burst(*flags, "--queues", "other")
    assert project.values("finish") == [
        ["jobs.dated", "mine", "other", 2030, {"text": text}, {"a": "<"}, 2, "the batch", "succeeded", "its result"]
    ]
    assert project.values("middleware") == ["jobs.dated"] * 2


def test_the_hooks_are_called_for_another_producers_job_that_is_deleted_while_no_worker_is_up(project):
    project.define(HOOK)
    project.burst()
    jid = project.push("jobs.quick", "<b>")
    with Admin(project.url) as admin:
        admin.delete([admin.job(jid)])
    [hook_job] = project.queued()
    assert "<" not in hook_job["ended_job"]
    project.burst()
    assert (project.values("finish"), project.values("done")) == ([["quick", "cancelled"]], [])


def test_the_hooks_are_called_for_jobs_that_the_master_acknowledges(project):
    jobs = project.define(HOOK)
    jobs.noop.enqueue_many([()] * 200)
    jobs.gated.enqueue()
    jobs.noop.enqueue_many([()] * 20)
    master = project.start()
    project.wait_for("start")
    master.children("worker")[0].kill()
    project.open_gate()
    project.wait_for("finish", 221)
    assert master.stop() == 0
    assert sorted(project.values("finish")) == [["gated", "succeeded"]] + [["noop", "succeeded"]] * 220


def test_a_hook_that_raises_or_crashes_is_called_again_and_holds_up_no_other(project):
    source = """
@app.on_finish
def faulty(job, outcome):
    if not (HERE / "crashed").exists():
        (HERE / "crashed").touch()
        os._exit(1)
    raise ValueError

app.on_error(lambda job, error: note("error"))
"""
    jobs = project.define(source + HOOK)
    jobs.quick.enqueue()
    project.burst()
    assert (project.values("finish"), project.values("done")) == ([["quick", "succeeded"]], [None])
    assert [job["args"][::2] for job in project.stored("retry")] == [["jobs.quick", "succeeded"]]
    assert project.values("error") == []


def test_the_hooks_are_called_for_a_job_at_the_size_limit_or_with_wrong_arguments(project):
    source = 'app.on_finish(lambda job, outcome: note("args", [len(str(each)) for each in job.args]))\n'
    jobs = project.define(SOURCE + source, options="max_payload_bytes=4000")
    jobs.noop.enqueue("/" * 3800)
    project.push("jobs.square", "no number", retry=0)
    project.push("jobs.noop", "x" * 2_000_000)
    project.burst()
    assert sorted(project.values("args")) == [[9], [19], [3800]]


def test_an_app_that_drops_its_hooks_gets_no_more_hook_jobs(project):
    project.define(HOOK).noop.enqueue()
    jobs = project.define()
    project.burst()
    assert jobs.noop.enqueue().cancel()
    assert (project.queued(), project.redis.exists("forkfetch:finish-hooks")) == ([], 0)


def test_no_hook_job_goes_to_the_queue_of_another_programs_job(project):
    jobs = project.define(HOOK)
    assert jobs.app.enqueue("Mail::WelcomeJob", queue="ruby", jid="theirs").cancel()
    assert project.queued("ruby") == []


def test_a_master_without_the_hooks_leaves_hook_jobs_to_one_that_has_them(project):
    jobs = project.define(textwrap.indent(HOOK, "    ").join(['if os.environ.get("HAS_HOOKS"):', ""]))
    project.start("--queues", "other", env={"HAS_HOOKS": "1"}).wait_until_idle()
    without = project.start().wait_until_idle()
    assert jobs.noop.using(delay=600).enqueue().cancel()
    assert project.wait_for_stored("schedule")[0]["class"] == "forkfetch.on_finish"
    assert without.stop() == 0
    project.start(env={"HAS_HOOKS": "1"})
    assert [each["value"] for each in project.wait_for("finish")] == [["noop", "cancelled"]]


def test_hook_jobs_end_once_no_master_has_a_hook(project):
    old = project.define(HOOK)
    old.app.batch([old.gated.bind()], then=old.quick.bind("callback"))  # It says at its release that it has hooks.
    jobs = project.define()
    master = project.start()
    project.open_gate()
    project.wait_for("done", 2)
    jobs.quick.enqueue("last")
    project.wait_for("done", 3)
    wait_for(lambda: not project.redis.exists("forkfetch:finish-hooks"), "the hooks to be forgotten")
    wait_for(lambda: not (project.queued() or project.working() or project.stored("schedule")), "the hook jobs to end")
    assert master.stop() == 0
    assert (project.queued(), project.stored("schedule"), project.stored("retry")) == ([], [], [])
