"""A checkpoint outlasts every way in which a run stops, and goes with its job."""

import signal

import pytest

from forkfetch.admin import Admin
from forkfetch.protocol import checkpoints
from forkfetch.protocol.checkpoints import Checkpoint
from forkfetch.protocol.places import Place
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import make_due

PAGES = """
def stop_at(page):
    if page == 1:
        raise ValueError("a failure")
    if page == 2:
        raise Requeue
    if page == 3:
        os._exit(1)
    if page == 4:
        note("waiting")
        time.sleep(60)

@app.job(backoff=lambda *_: 0)
def plain():
    job = current_job()
    page = (job.resume_from or {"page": 0})["page"] + 1
    job.checkpoint({"page": page})
    note("resumed", job.resume_from)
    stop_at(page)

@app.job(backoff=lambda *_: 0)
async def awaiting():
    job = current_job()
    page = (job.resume_from or {"page": 0})["page"] + 1
    await job.acheckpoint({"page": page})
    note("resumed", job.resume_from)
    stop_at(page)
"""


@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_each_run_resumes_after_a_failure_a_requeue_a_crash_and_a_deploy(project, flags, name):
    getattr(project.define(PAGES), name).enqueue()
    master = project.start(*flags, "--shutdown-timeout", 0)
    project.wait_for("waiting")
    assert master.stop() == 0
    project.burst(*flags)
    assert project.values("resumed") == [None, *({"page": page} for page in (1, 2, 3, 4))]
    assert project.leftovers() == []


DIES = """
@app.job(retries=0)
def dies():
    note("resumed", current_job().resume_from)
    current_job().checkpoint("saved")
    raise ValueError
"""


def reaper_passes(project):
    return project.redis.info("commandstats").get("cmdstat_zscan", {"calls": 0})["calls"]


@pytest.mark.parametrize("end", ["deleted", "deleted from outside"])
def test_it_stays_with_a_dead_job_until_that_goes(project, end):
    project.define(DIES).dies.enqueue()
    master = project.start("--reaper-interval", 0.05)
    with Admin(project.url) as admin:
        project.wait_for_stored("dead")
        before = reaper_passes(project)
        wait_for(lambda: reaper_passes(project) > before + 20, "the reaper")
        admin.retry(admin.jobs("dead"))
        project.wait_for("resumed", 2)
        project.wait_for_stored("dead")
        if end == "deleted":
            assert master.stop() == 0
            admin.delete(admin.jobs("dead"))
        else:
            project.redis.delete("dead")
    assert project.values("resumed") == [None, "saved"]
    wait_for(lambda: not project.redis.keys("forkfetch:checkpoint*"), "the checkpoint to go")


def test_a_run_that_was_replaced_cannot_overwrite_its_successors(project):
    source = """
@app.job
def long():
    job = current_job()
    if job.resume_from is None:
        job.checkpoint("first")
        note("first")
        wait_for_gate("first")
        try:
            job.checkpoint("stale")
        finally:
            note("stopped", repr(sys.exc_info()[0]))
    else:
        job.checkpoint("second")
        gated()
"""
    handle = project.define(source).long.enqueue()
    cut_off = project.start(ttl=1)
    project.wait_for("first")
    cut_off.signal(signal.SIGSTOP)
    project.start(ttl=1)
    project.wait_for("start")
    project.open_gate("first")
    assert "RunReplaced" in project.wait_for("stopped")[0]["value"]
    assert project.redis.get(f"forkfetch:checkpoint:{handle.jid}") == b'"second"'


def test_a_late_checkpoint_does_not_bring_back_a_job_that_was_cancelled(project, server):
    """Since the run that sent the checkpoint, the job has gone back to its queue and onto the same working list."""
    handle = project.define("@app.job(result_ttl=60)\ndef saves(): ...").saves.enqueue()
    text = project.redis.lmove("queue:default", "forkfetch:working:master:1:default", "RIGHT", "LEFT")
    assert handle.cancel()
    with connect(server.url) as connection:
        place = Place("working", connection.keys.working + "master:1:default", "default")
        assert not checkpoints.write(connection, Checkpoint(handle.jid, "saves", text, place, 1, b"1"))
    assert handle.status() == "cancelled"


def test_it_waits_for_a_redis_that_is_away(project, server):
    source = """
@app.job(retries=0)
def saves():
    gated()
    current_job().checkpoint(1)
    note("saved")
"""
    project.define(source).saves.enqueue()
    project.start(ttl=20)
    project.wait_for("start")
    project.redis.save()
    server.kill()
    project.open_gate()
    project.wait_for("done")
    server.start()
    project.wait_for("saved")
    assert len(project.values("start")) == 1


def test_what_cannot_be_kept_is_refused(project):
    source = """
def attempt(value):
    try:
        current_job().checkpoint(value)
    except Exception as error:
        note("refused", f"{type(error).__name__}: {error}")

@app.job(retries=0)
def tries():
    for value in ("x" * 65534, "x" * 65535, {1, 2}, json.loads("[" * 101 + "]" * 101)):
        attempt(value)
    raise ValueError

app.on_dead(lambda job, error: attempt(1))
"""
    project.define(source).tries.enqueue()
    project.burst()
    refusals = project.values("refused")
    for refusal, words in zip(
        refusals, ["the limit is 65,536", "Use strings, numbers", "nests deeper", "hooks"], strict=True
    ):
        assert words in refusal


SAVES_ONCE = """
@app.job(backoff=lambda *_: 600)
def saves_once():
    if current_job().attempt == 1:
        current_job().checkpoint("saved")
        raise ValueError
    note("done")
"""


def test_it_goes_with_a_plain_job_that_is_cancelled_between_runs(project):
    handle = project.define(SAVES_ONCE).saves_once.enqueue()
    project.burst()
    assert handle.cancel()
    assert project.stored("retry") == project.leftovers() == []


def test_the_reaper_drops_it_after_a_last_run_that_never_looked_at_it(project, flags):
    handle = project.define(SAVES_ONCE).saves_once.enqueue()
    project.burst(*flags)
    make_due(project, "retry")
    project.burst(*flags, "--reaper", "none")
    with Admin(project.url) as admin:
        assert (len(project.values("done")), admin.job(handle.jid), handle.cancel()) == (1, None, False)
    master = project.start()
    wait_for(lambda: not project.redis.exists(f"forkfetch:checkpoint:{handle.jid}"), "the checkpoint to go")
    assert master.stop() == 0
    assert "as cancelled" not in master.log
    assert project.leftovers() == []


PAYS = """
BAD = {"large": "x" * 70_000, "a set": {1}, "deep": json.loads("[" * 101 + "]" * 101)}

@app.job(backoff=lambda *_: 0, retries=1)
def pays(value, how="lets it through"):
    note("paid", [value, how])
    try:
        current_job().checkpoint(BAD[value])
    except (TypeError, ValueError) as error:
        if how == "lets it through":
            raise
        if how == "wraps it":
            raise RuntimeError("could not save") from error
    raise KeyError("another failure")

@app.job(backoff=lambda *_: 0, retries=1, retry_on=(Exception,))
async def async_pays():
    note("paid", ["large", "awaits"])
    await current_job().acheckpoint(BAD["large"])
"""


def test_a_checkpoint_that_cannot_be_stored_buries_its_job_at_once(project, flags):
    jobs = project.define(PAYS)
    once = [[value, "lets it through"] for value in ("large", "a set", "deep")] + [["large", "wraps it"]]
    jobs.pays.enqueue_many(map(tuple, [*once, ["large", "carries on"]]))
    jobs.async_pays.enqueue()
    project.start(*flags)
    wait_for(lambda: project.redis.zcard("dead") == 6, "all the jobs to be dead")
    assert sorted(project.values("paid")) == sorted([*once, ["large", "awaits"], *[["large", "carries on"]] * 2])
    assert [job["error_class"] for job in project.stored("dead")].count("BadCheckpoint") == 4
