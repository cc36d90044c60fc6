"""What a member adds is stored with its checkpoint, joins the batch with its success, and is never added twice."""

import pytest

from forkfetch import BatchStatus
from forkfetch.admin import Admin
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.workflows.conftest import SOURCE, callbacks, labels

CRAWL = """
def stop_at(page):
    mark = HERE / f"stopped at {page}"
    if page in (1, 2, 3, 4) and not mark.exists():
        mark.touch()
        if page == 3:
            os._exit(1)
        if page == 4:
            note("waiting")
            time.sleep(60)
        raise ValueError if page == 1 else Requeue

def pages(adds_again):
    job = current_job()
    first = job.resume_from or 0
    job.batch.add(square.bind(page) for page in range(first if adds_again else 0))
    for page in range(first, 6):
        job.batch.add([square.bind(page)])
        stop_at(page)
        yield page + 1

@app.job(backoff=lambda *_: 0)
def crawl(adds_again):
    for done in pages(adds_again):
        current_job().checkpoint(done)

@app.job(backoff=lambda *_: 0)
async def async_crawl(adds_again):
    for done in pages(adds_again):
        await current_job().acheckpoint(done)
"""


@pytest.mark.parametrize(("name", "adds_again"), [("crawl", False), ("async_crawl", True)])
@pytest.mark.long
def test_each_page_runs_once_after_a_failure_a_requeue_a_crash_and_a_deploy(project, flags, name, adds_again):
    jobs = project.define(SOURCE + CRAWL)
    jobs.app.batch([getattr(jobs, name).bind(adds_again)], **callbacks(jobs))
    master = project.start(*flags, "--shutdown-timeout", 0)
    project.wait_for("waiting")
    assert master.stop() == 0
    project.burst(*flags)
    assert project.values("callback") == [
        {"label": "then", "state": "succeeded", "counts": [7, 7, 0, 0], "results": [0, 1, 4, 9, 16, 25]}
    ]
    assert project.leftovers() == []


RUNS = """
@app.job(backoff=lambda *_: 0, retries=1)
def adds(*runs):
    job = current_job()
    for step in runs[min(job.attempt, len(runs)) - 1]:
        if step == "checkpoint":
            job.checkpoint(1)
        elif step in ("fail", "discard"):
            raise ValueError if step == "fail" else Discard
        elif isinstance(step, dict):
            job.batch.add(map(square.bind, step["inner"]), then=square.bind(step["then"]))
        else:
            job.batch.add(map(square.bind, step))
"""
INNER, MANY = {"inner": [2, 3], "then": 4}, list(range(1100))
# What the first run and the second do, and the numbers of the members that then count.
WAYS = {
    "the last run adds nothing": ([[1, 2], "checkpoint", "fail"], [], [1, 2]),
    "the last run never looks at its checkpoint": ([[1, 2], "checkpoint", "fail"], [[1, 2, 3]], [1, 2, 3]),
    "added after the checkpoint": ([[1], "checkpoint", [2], "fail"], [[3]], [1, 3]),
    "the same call twice": ([[1, 1], "checkpoint", "fail"], [[1], "checkpoint", [1, 1]], [1, 1, 1]),
    "an inner batch": ([INNER, "checkpoint", "fail"], [INNER, [2], {**INNER, "then": 5}], [4, 2, 5]),
    "many requests": ([MANY, "checkpoint", "fail"], [[*MANY, 7]], [*MANY, 7]),
}


def check_ways(jobs, ways, run):
    batches = {way: jobs.app.batch([jobs.adds.bind(*WAYS[way][:2])]) for way in ways}
    run()
    for way, batch in batches.items():
        total = len(numbers := WAYS[way][2]) + 1
        assert batch.wait(timeout=30) == BatchStatus("succeeded", total, 0, total, 0, 0), way
        assert list(batch.results()) == [number * number for number in numbers], way


def test_a_call_that_an_earlier_run_stored_is_not_added_twice(project, flags):
    check_ways(project.define(SOURCE + RUNS), WAYS, lambda: project.start(*flags))


def test_nor_is_it_under_capture(project):
    jobs = project.define(SOURCE + RUNS)
    with capture(jobs.app) as captured:
        check_ways(jobs, WAYS.keys() - {"many requests"}, lambda: captured.drain(raise_errors=False))


def test_what_a_dead_member_stored_stays_until_it_is_retried_or_deleted(project):
    jobs = project.define(SOURCE + RUNS)
    retried = jobs.adds.using(jid="retried").bind([[3], "checkpoint", "fail"], ["fail"], [])
    deleted = jobs.adds.using(jid="deleted").bind([list(range(10_100)), "checkpoint", "fail"], ["fail"])
    jobs.app.batch([retried, deleted, jobs.adds.bind([[5], "checkpoint", "discard"])], **callbacks(jobs))
    project.burst()
    assert (labels(project), project.values("square")) == (["on_failure"], [])
    with Admin(project.url) as admin:
        admin.retry(admin.jobs(jids=["retried"]))
        admin.delete(admin.jobs(jids=["deleted"]))
    project.burst()
    assert (project.values("square"), project.leftovers()) == ([3], [])


@pytest.mark.parametrize(("adds_more", "label", "squares"), [(False, "on_failure", []), (True, "then", [1, 2])])
def test_a_batch_does_not_succeed_without_additions_that_were_taken_from_redis(project, adds_more, label, squares):
    source = """
@app.job
def adds(adds_more):
    job = current_job()
    if job.resume_from is None:
        job.batch.add([square.bind(1)])
        job.checkpoint("saved")
        gated()
    job.batch.add([square.bind(2)] * adds_more)
"""
    jobs = project.define(SOURCE + source)
    jobs.app.batch([jobs.adds.bind(adds_more)], **callbacks(jobs))
    project.start()
    project.wait_for("start")
    project.redis.delete(*project.redis.keys("forkfetch:unreleased:*"))
    project.open_gate()
    wait_for(lambda: labels(project), "the callback")
    assert (labels(project), project.values("square")) == ([label], squares)


NEXT_PAGE = """
def turn(job, page):
    note("page", page)
    if page < 3:
        current_job().batch.add([job.bind("doc", page + 1)])
    if page == 2:
        current_job().checkpoint(1)
    return page

@app.job(unique=Unique(key="doc"), result_ttl=60)
def locked(doc, page):
    return turn(locked, page)

@app.job(result_ttl=60)
def named(doc, page):
    return turn(named.using(jid=doc), page)
"""


def test_a_member_can_add_a_call_with_its_own_key_or_jid(project, flags):
    jobs = project.define(SOURCE + NEXT_PAGE)
    firsts = jobs.locked.bind("doc", 1), jobs.named.using(jid="doc").bind("doc", 1)
    batches = [jobs.app.batch([first]) for first in firsts]
    project.burst(*flags)
    assert [list(batch.results()) for batch in batches] == [[1, 2, 3]] * 2
    assert jobs.app.handle("doc").result() == 3
    assert project.leftovers() == []
