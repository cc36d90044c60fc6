"""Workflows under capture. Each scenario also runs on real workers, and must end the same way there."""

import pytest

from forkfetch import current_job
from forkfetch.testing import capture
from tests.testing.test_capture import app, jobs
from tests.workflows.conftest import HOOK, SOURCE, callbacks
from tests.workflows.test_batches import ADDING, STEPS
from tests.workflows.test_member_endings import MEMBERS

__all__ = ["app", "jobs"]

MORE = """
@app.job(backoff=lambda *_: 0)
def resumes():
    job = current_job()
    note("resumed", job.resume_from)
    job.checkpoint((job.resume_from or 0) + 1)
    assert job.resume_from == 2

@app.job
def fails_fast():
    assert current_job().batch.cancel()
    raise ValueError("it is not retried")
"""


def start_all(jobs):
    app, ends = jobs.app, callbacks(jobs)
    cancelled = app.chain(jobs.noop.bind(), jobs.noop.bind(), **ends)
    assert cancelled.cancel()
    assert not jobs.quick.using(jid="taken").enqueue("first").duplicate
    return [
        cancelled,
        app.batch([jobs.fails_fast.bind(), jobs.quick.using(delay=600).bind("never")], **ends),
        app.batch([jobs.square.bind(2), jobs.async_square.bind(3), jobs.discard.bind()], id="named", **ends),
        app.batch([jobs.square.bind(4)], id="named", **ends),
        app.batch([], **ends),
        app.batch([jobs.spent.bind(), jobs.resumes.bind(), jobs.quick.using(jid="taken").bind("second")], **ends),
        app.batch([job.bind() for job in (jobs.logged, jobs.rejected, jobs.raising, jobs.replacing) * 2], **ends),
        app.batch([jobs.spread.bind(5)], **ends),
        app.batch([jobs.nest.bind(2, "succeeds")], **ends),
        app.batch([jobs.nest.bind(2, "fails")], **ends),
        app.chain(jobs.step.bind("a", 2), jobs.step.bind("b"), **ends),
        app.chain(jobs.step.bind("c"), jobs.fail.bind(), jobs.noop.bind(), jobs.noop.bind(), **ends),
        app.chain(jobs.discard.bind(), jobs.noop.bind(), **ends),
    ]


def outcome(project, batches):
    events = sorted(repr((each["event"], each["value"])) for each in project.events())
    (project.folder / "events").unlink()
    return events + [(batch.duplicate, batch.status(), list(batch.results())) for batch in batches]


def test_capture_agrees_with_real_workers(project):
    jobs = project.define(SOURCE + HOOK + STEPS + ADDING + MEMBERS + MORE)
    (project.folder / "crashed").touch()
    with capture(jobs.app) as captured:
        batches = start_all(jobs)
        captured.drain(raise_errors=False)
        in_memory = outcome(project, batches)
    assert project.redis.keys("*") == []
    batches = start_all(jobs)
    project.burst()
    assert in_memory == outcome(project, batches)
    assert len(in_memory) > 80


def test_hook_jobs_are_neither_shown_nor_counted_and_a_hook_that_raises_fails_the_test(project):
    jobs = project.define(SOURCE + HOOK)
    with capture(jobs.app) as captured:
        assert jobs.noop.enqueue().cancel()
        batch = jobs.app.batch([jobs.square.bind(2)], then=jobs.noop.bind())
        assert [job.name for job in captured.enqueued] == ["jobs.square"]
        assert batch.wait().succeeded == 1
        assert captured.drain() == 1
        assert project.values("finish") == [["noop", "cancelled"], ["square", "succeeded"], ["noop", "succeeded"]]
        jobs.app.on_finish(lambda job, outcome: 1 / 0)
        jobs.noop.enqueue()
        with pytest.raises(ZeroDivisionError):
            captured.drain()


@pytest.mark.long
def test_a_batch_that_takes_many_steps_to_fill_and_to_release_ends(app, jobs):
    member = app.job(lambda number: number, name="member", result_ttl=60)

    @app.job
    def spread():
        current_job().batch.add(member.bind(number) for number in range(1100))

    batch = app.batch([spread.bind()])
    assert (jobs.drain(limit=1), len(jobs.enqueued)) == (1, 1100)
    assert batch.wait().succeeded == 1101
    assert list(batch.results()) == list(range(1100))


def test_a_hook_sees_the_queue_of_the_job_that_ended(app, jobs):
    queues = []
    app.on_finish(lambda job, outcome: queues.append((job.queue, outcome)))
    work = app.job(lambda: None, name="work", queue="mail", priority=1)
    work.enqueue()
    assert work.using(delay=60, queue="slow").enqueue().cancel()
    assert jobs.drain() == 1
    assert queues == [("slow", "cancelled"), ("mail", "succeeded")]
