"""A duplicate that is rescheduled waits for its lock under capture(), as it does in Redis."""

import pytest

from forkfetch import ResultTimeout, Unique
from forkfetch.testing import capture
from forkfetch.testing.server import Server
from tests.testing.test_capture import app, jobs

__all__ = ["app", "jobs"]

RESCHEDULING = """
    @app.job(unique=Unique(KIND, key=lambda label: "same", on_conflict="reschedule"))
    def once(label):
        note("ran", label)

    def enqueue_both():
        once.using(delay=7).enqueue("holder")  # The duplicate is first due after 5 s.
        once.enqueue("duplicate")
"""


@pytest.mark.parametrize("kind", ["until_executing", "until_executed"])
@pytest.mark.long
def test_a_rescheduled_duplicate_does_not_run_while_its_holder_is_delayed(project, kind):
    jobs = project.define(f"    KIND = {kind!r}" + RESCHEDULING)
    with capture(jobs.app) as captured:
        jobs.enqueue_both()
        assert [job.delay for job in captured.enqueued] == [7, 5]
        assert captured.drain() == 2
    in_capture = project.values("ran")

    project.start()
    jobs.enqueue_both()
    project.wait_for("ran", 4)
    assert in_capture == project.values("ran")[2:] == ["holder", "duplicate"]


def test_a_long_wait_for_a_lock_takes_no_more_commands_than_a_short_one(app, monkeypatch):
    commands, ran, run = [], [], Server.run
    monkeypatch.setattr(Server, "run", lambda server, command: commands.append(command) or run(server, command))
    once = app.job(
        lambda label: ran.append(label), name="once", unique=Unique(key=lambda label: "same", on_conflict="reschedule")
    )

    def commands_for(delay):
        commands.clear()
        with capture(app) as jobs:
            once.using(delay=delay).enqueue("holder"), once.enqueue("first"), once.enqueue("second")
            jobs.drain()
        return len(commands)

    assert commands_for(86400 * 365 + 2) == commands_for(62)
    assert ran == ["holder", "first", "second"] * 2


def test_a_rescheduled_duplicate_runs_when_the_lock_lapses(app, jobs):
    ran = []
    unique = Unique("until_expired", key=lambda label: "same", ttl=3602, on_conflict="reschedule")
    once = app.job(lambda label: ran.append(label), name="once", unique=unique)
    other = app.job(lambda label: ran.append(label), name="other")
    once.enqueue("holder"), once.enqueue("duplicate")
    other.using(delay=3604).enqueue("before"), other.using(delay=3606).enqueue("after")
    assert jobs.drain() == 4
    assert ran == ["holder", "before", "duplicate", "after"]


def test_a_job_that_waits_for_its_own_duplicate_times_out(app, jobs):
    @app.job(unique=Unique(key=lambda is_first: "same", on_conflict="reschedule"), result_ttl=60, retries=0)
    def once(is_first):
        if is_first:
            once.enqueue(False).result(timeout=0.1)

    once.enqueue(True)
    with pytest.raises(ResultTimeout):
        jobs.drain()
    assert jobs.drain() == 1
