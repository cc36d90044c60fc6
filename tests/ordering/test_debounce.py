"""One run after a burst of calls, with the last one's arguments."""

import os
import signal
import threading
import time

import pytest

from forkfetch import Debounce
from harness.waiting import wait_for
from tests.ordering.conftest import slow
from tests.support.state import locks, make_due
from tests.workflows.conftest import HOOK

SOURCE = """
@app.job(unique=Debounce({}, key="doc"), result_ttl=60, backoff=lambda *_: 600)
def reindex(doc, edit):
    note("start", [doc, edit])
    wait_for_gate()
    if edit == "fails":
        raise ValueError(edit)
    note("done", [doc, edit])
"""


def test_only_the_last_call_of_each_key_runs_and_each_puts_it_off(project, admin):
    jobs = project.define(SOURCE.format(600) + HOOK)
    other, handles, due = jobs.reindex.enqueue("other", 0), [], []
    for edit in range(3):
        handles.append(jobs.reindex.enqueue("doc", edit))
        due += [job.at for job in admin.jobs("scheduled", jids=[handles[-1].jid])]
    assert time.time() + 590 < due[0] < due[1] < due[2] <= time.time() + 600
    assert [handle.status() for handle in handles] == ["cancelled", "cancelled", "scheduled"]
    assert not any(handle.duplicate for handle in handles)
    assert sorted(locks(project)) == sorted([other.jid, handles[-1].jid])
    project.open_gate()
    make_due(project, "schedule")
    project.burst()
    assert sorted(project.values("done")) == [["doc", 2], ["other", 0]]
    assert sorted(outcome for _, outcome in project.values("finish")) == ["cancelled"] * 2 + ["succeeded"] * 2
    assert project.leftovers() == []


def test_max_wait_counts_from_the_first_call(project, admin):
    jobs = project.define(SOURCE.format("600, max_wait=600"))
    due = []
    for edit in range(3):
        jobs.reindex.enqueue("doc", edit)
        due += [job.at for job in admin.jobs("scheduled")]
    assert due == [pytest.approx(due[0], abs=1e-5, rel=0)] * 3


def test_a_call_that_is_overdue_keeps_ahead_of_a_backlog(project):
    jobs = project.define(SOURCE.format("0.01, max_wait=0.01"))
    jobs.reindex.enqueue("doc", 0)
    overdue_at = time.time() + 0.01
    jobs.noop.enqueue_many([()] * 5)
    wait_for(lambda: time.time() > overdue_at)
    jobs.reindex.enqueue("doc", 1)
    assert (project.queued()[0]["args"], project.stored("schedule")) == (["doc", 1], [])


def test_calls_during_a_run_are_not_dropped_and_do_not_overlap_it(project, admin, flags):
    jobs = project.define(SOURCE.format(0.01))
    jobs.reindex.enqueue("doc", 0)
    master = project.start(*flags, workers=2)
    project.wait_for("start")
    for edit in (1, 2):
        handle = jobs.reindex.enqueue("doc", edit)
        wait_for(lambda handle=handle: admin.jobs("waiting", jids=[handle.jid]), "it to wait for the run")
    assert project.values("start") == [["doc", 0]]
    project.open_gate()
    handle.result(30)
    assert project.values("done") == [["doc", 0], ["doc", 2]]
    assert master.stop() == 0
    assert project.leftovers() == []


def test_a_run_that_fails_is_retried_unless_a_newer_call_is_waiting(project):
    jobs = project.define(SOURCE.format(0.01))
    overtaken = jobs.reindex.enqueue("doc", "fails")
    project.start()
    project.wait_for("start")
    newer = jobs.reindex.enqueue("doc", "newer")
    project.open_gate()
    newer.result(30)
    assert (overtaken.status(), project.stored("retry")) == ("cancelled", [])

    retrying = jobs.reindex.enqueue("doc", "fails")
    project.wait_for_stored("retry")
    jobs.reindex.enqueue("doc", "newest").result(30)
    assert (retrying.status(), project.stored("retry")) == ("cancelled", [])


@pytest.mark.parametrize("victim", ["worker", "stop"])
def test_the_last_call_runs_last_when_the_run_before_it_is_interrupted(project, admin, victim):
    jobs = project.define(SOURCE.format(0.01))
    jobs.reindex.enqueue("doc", "old")
    master = project.start("--shutdown-timeout", 0, workers=2)
    [started] = project.wait_for("start")
    newer = jobs.reindex.enqueue("doc", "new")
    wait_for(lambda: admin.jobs("waiting"), "it to wait for the run")
    if victim == "worker":
        os.kill(started["pid"], signal.SIGKILL)
    else:
        assert master.stop() == 0
        master = project.start(workers=2)
    project.open_gate()
    newer.result(30)
    wait_for(lambda: not admin.jobs(), "every job to end")
    assert project.values("done") == [["doc", "new"]]
    assert master.stop() == 0
    assert project.leftovers() == []


@pytest.mark.parametrize("victim", ["worker", *slow("tree")])
def test_a_crashed_run_is_not_repeated_even_if_the_newer_call_has_gone_by_then(project, victim):
    """The newer call has left its lock and its record by the time that the older job is recovered."""
    jobs = project.define(SOURCE.format(0.01))
    older = jobs.reindex.enqueue("doc", "old")
    master = project.start()
    [started] = project.wait_for("start")
    newer = jobs.reindex.enqueue("doc", "new")
    project.redis.delete(*project.redis.keys("forkfetch:permits:*"))  # As a clean-up frees permits ahead of its moves.
    project.start()
    project.wait_for("start", 2)
    os.kill(started["pid"], signal.SIGSTOP)
    project.open_gate()
    newer.result(30)
    os.kill(started["pid"], signal.SIGKILL) if victim == "worker" else master.kill_tree()
    wait_for(lambda: older.status() != "running", "its recovery")
    assert (older.status(), project.values("start")) == ("cancelled", [["doc", "old"], ["doc", "new"]])


@pytest.mark.long
def test_a_call_deep_in_a_backlog_is_replaced_too(project):
    jobs = project.define(SOURCE.format(0.01))
    jobs.noop.enqueue_many([()] * 600)
    deep = jobs.reindex.enqueue("doc", "deep")
    master = project.start("--queues", "spare")
    wait_for(lambda: deep.status() == "queued")
    assert master.stop() == 0
    jobs.noop.enqueue_many([()] * 600)
    jobs.reindex.enqueue("doc", "last")
    project.open_gate()
    make_due(project, "schedule")
    project.burst()
    assert (deep.status(), project.values("done"), project.leftovers()) == ("cancelled", [["doc", "last"]], [])


@pytest.mark.long
def test_under_a_stream_of_calls_runs_never_overlap_or_go_back_and_the_last_one_runs(project, admin, flags):
    jobs = project.define("""
        @app.job(unique=Debounce(0.01, key="doc", max_wait=0.02), fair_by="doc")
        def reindex(doc, edit):
            note(doc, edit)
            time.sleep(0.005)
            note(doc, edit)
    """)
    master, last = project.start(*flags, workers=3), {}

    def edit(doc):
        last[doc], deadline = 0, time.monotonic() + 30
        while len(project.events(doc)) < 16 and time.monotonic() < deadline:
            last[doc] += 1
            jobs.reindex.enqueue(doc, last[doc])

    threads = [threading.Thread(target=edit, args=[doc]) for doc in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    wait_for(lambda: all(project.values(doc)[-2:] == [last[doc]] * 2 for doc in last), "the last calls")
    for doc in last:
        seen = project.values(doc)
        assert seen[::2] == seen[1::2] == sorted(set(seen)) and len(seen) >= 16
    wait_for(lambda: not admin.jobs())
    assert master.stop() == 0
    project.burst()
    assert project.leftovers() == []


@pytest.mark.parametrize(
    ("wait", "options", "complaint"),
    [(0, {}, "wait must be"), ("10", {}, "wait must be"), (10, {"max_wait": 5}, "at least its wait, 10 s")],
)
def test_a_bad_debounce_raises_where_it_is_written(wait, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Debounce(wait, **options)
