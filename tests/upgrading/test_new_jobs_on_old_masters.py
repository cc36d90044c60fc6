"""What the working tree writes without raising the format, in the hands of the last release."""

import re

from harness.waiting import wait_for
from tests.support.state import make_due
from tests.upgrading.test_format import JOBS, stored_format


def indexed(project):
    return {jid.decode() for jid in project.redis.hkeys("forkfetch:index")}


def test_tracked_jobs_that_an_old_master_has_moved_end_rightly_and_leave_the_index(project, old, new):
    jobs = project.define(JOBS + "\n    bait = app.job(lambda: None, name='bait', queue='bait', unique=Unique())")
    labels = ["succeeded", "forgotten", "dead", "retrying", "retrying and cancelled", "retrying for the old"]
    handles = {label: jobs.work.enqueue(label) for label in labels}
    moved = jobs.work.using(queue="later", delay=0.01).enqueue("moved and cancelled")
    by_old = jobs.work.using(delay=600).enqueue("cancelled by the old")
    lost = jobs.tracked.using(queue="doomed").enqueue("lost")
    project.redis.delete("queue:doomed")
    older = old.start("--queues", "default", "--reaper", "none", ttl=None)
    newer = new.start("--queues", "spare", "--reaper-interval", 0.05, ttl=None)
    project.wait_for_stored("dead")
    handles["running"] = jobs.work.enqueue("running")
    project.wait_for("start")
    assert old.evaluate(f"app.handle({by_old.jid!r}).cancel()")
    wait_for(lambda: project.queued("later"), "the delayed job to be due")
    project.redis.delete(f"forkfetch:status:{handles['forgotten'].jid}")  # As when its result_ttl has passed.

    assert handles["retrying and cancelled"].cancel() and moved.cancel()
    assert not handles["running"].cancel() and not handles["succeeded"].cancel() and not by_old.cancel()
    for _ in range(2):  # The second pass starts after all of that, and the first has ended by then.
        bait = jobs.bait.enqueue()
        project.redis.delete("queue:bait")
        newer.wait_for_log(f"Freed the unique lock of bait jid={bait.jid}")
    assert (lost.status(), handles["running"].status()) == ("queued", "running")

    project.open_gate("fixed")
    [(text, _)] = project.redis.zscan_iter("retry", match="*for the old*")
    project.redis.zadd("retry", {text: 0})
    project.open_gate()
    for label in ("running", "retrying for the old"):
        assert handles[label].result(30) == label
    assert older.stop() == 0
    wait_for(lambda: indexed(project) == {handles["dead"].jid, handles["retrying"].jid}, "stale entries to go")
    assert re.findall(r"jid=(\w+) as cancelled", newer.log) == [lost.jid]
    statuses = [handle.status() for handle in (*handles.values(), moved, by_old, lost)]
    assert statuses == [
        *("succeeded", "unknown", "dead", "retrying", "cancelled", "succeeded", "succeeded"),
        *["cancelled"] * 3,
    ]

    assert newer.stop() == 0
    assert new.ctl("retry", handles["dead"].jid)["done"] == 1
    make_due(project, "retry")
    new.burst("--queues", "default,later")
    assert sorted(project.values("done")) == sorted(set(handles) - {"retrying and cancelled"})
    assert (stored_format(project), project.leftovers()) == (1, [])


def test_a_notice_and_a_checkpoint_outlast_an_old_master_that_takes_their_jobs(project, old, new):
    jobs = project.define("""
        @app.job(result_ttl=600, backoff=lambda *_: 600)
        def long():
            job = current_job()
            note("resumed", getattr(job, "resume_from", "in the old release"))
            if job.attempt == 1:
                job.checkpoint({"page": 41})
            if job.attempt < 3:
                raise Retry

        if hasattr(app, "on_finish"):
            app.on_finish(lambda job, outcome: note("finish", [job.name, outcome]))
    """)
    handle = jobs.long.enqueue()
    new.burst()
    assert jobs.quick.enqueue().cancel()
    make_due(project, "retry")
    old.burst()
    assert sorted(job["class"] for job in project.stored("retry")) == ["forkfetch.on_finish", "jobs.long"]
    make_due(project, "retry")
    new.burst("--reaper-interval", 0.05)
    assert project.values("resumed") == [None, "in the old release", {"page": 41}]
    assert sorted(project.values("finish")) == [["jobs.long", "succeeded"], ["jobs.quick", "cancelled"]]
    assert (handle.status(), stored_format(project), project.leftovers()) == ("succeeded", 1, [])
