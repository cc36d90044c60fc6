"""The chaos checker can fail: on real builds with a bug patched in, and on a history that breaks each rule."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos import causes, checker, terms
from chaos.history import History, Job, MasterLife, Run, WorkerLife
from chaos.journal import Event
from chaos.terms import Kind
from harness.fleet import clean_environment


@pytest.mark.parametrize(
    ("mutant", "breach"), [("ack-before-running", "lost"), ("requeue-by-copying", "repeated without a cause")]
)
def test_the_checker_catches_a_mutant(tmp_path, mutant, breach):
    command = sys.executable, "-m", "chaos", *f"--mutant {mutant} --seed 1 --seconds 1 --jobs 12000 --faults 3".split()
    environment = clean_environment(TMPDIR=str(tmp_path))
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(rf"^  {breach} +[1-9]", done.stdout, re.MULTILINE), done.stdout + done.stderr
    # A patch that only breaks its script loses jobs too, and would prove nothing.
    assert re.search(r"^  processes that failed by themselves +0$", done.stdout, re.MULTILINE), done.stdout


class Story:
    """A history written by hand, with a worker `a` and a worker `b` on different masters."""

    def __init__(self):
        self.a, self.b = WorkerLife(MasterLife(0), 100), WorkerLife(MasterLife(1), 200)
        self.history = History()

    def job(self, number, kind=Kind.FAST, answer=Event.CONFIRMED, at=0.0):
        return self.history.jobs.setdefault(number, Job(number, kind, at, answer, at))

    def run(self, worker, number, start, end=None, *, kind=Kind.FAST, attempt=1, outcome=Event.SUCCEEDED):
        worker.runs.append(Run(worker, len(worker.runs), attempt, start, end or start, outcome if end else None))
        self.job(number, kind).runs.append(worker.runs[-1])

    def bury(self, number, error_class, **fields):
        self.history.dead.append({"args": [number], "error_class": error_class, "error_message": "", **fields})

    @property
    def breaches(self):
        return [name for name, found in checker.check(self.history).items() if found]

    @property
    def repeats(self):
        return {job.number: cause for job, cause in checker.repeats(self.history)}


@pytest.fixture
def story():
    return Story()


def test_a_job_is_lost_if_it_was_confirmed_or_started_and_never_ended(story):
    story.job(1, answer=Event.OFFERED)
    story.job(2, answer=Event.REFUSED)
    assert story.breaches == []
    story.run(story.a, 1, 1)
    story.job(3)
    assert len(checker.check(story.history)["lost"]) == 2


def test_a_workers_death_excuses_only_its_last_run(story):
    for worker, start in ((story.a, 1), (story.b, 5)):
        story.run(worker, 1, start, start + 0.001)
        story.run(worker, 2, start + 0.002, start + 0.003)
    assert story.repeats == {1: None, 2: None}
    story.a.master.killed_workers.add(story.a.pid)
    assert story.repeats == {1: None, 2: causes.WORKER_KILLED}
    assert story.breaches == ["repeated without a cause"]


def test_a_masters_death_excuses_only_its_last_100_ms_and_only_afterwards(story):
    for worker, start in ((story.a, 1), (story.b, 5)):
        for number, offset in enumerate((0, 0.15, 0.2)):
            story.run(worker, number, start + offset, start + offset + 0.001)
    story.run(story.a, 3, 1.21)
    story.run(story.b, 3, 6, 7)
    story.a.master.killed_at = 2
    assert story.repeats == {0: None, 1: causes.UNACKNOWLEDGED, 2: causes.UNACKNOWLEDGED, 3: causes.MASTER_DIED}
    story.a.master.killed_at = 8
    assert set(story.repeats.values()) == {None}


@pytest.mark.parametrize(("seconds", "cause"), [(1, None), (terms.HEARTBEAT_TTL, causes.LAPSE)])
def test_only_a_long_outage_excuses_a_repeat(story, seconds, cause):
    story.a.master.outages.append((1, 1 + seconds))
    story.run(story.a, 1, 0.9, 6)
    story.run(story.b, 1, 5, 7)
    assert story.repeats == {1: cause}


@pytest.mark.parametrize(("took", "cause"), [(0.1, None), (terms.SHUTDOWN_TIMEOUT + 0.1, causes.DEADLINE)])
def test_a_stop_excuses_a_repeat_only_at_its_deadline(story, took, cause):
    story.a.master.told_to_stop_at, story.a.master.exited_at = 2, 2 + took
    story.run(story.a, 1, 1)
    story.run(story.b, 1, 5, 7)
    assert story.repeats == {1: cause}


@pytest.mark.parametrize("error_class", ["WorkerCrashed", "PlannedFailure"])
def test_a_burial_needs_its_crashes_or_its_failures(story, error_class):
    story.run(story.a, 1, 1, 2, outcome=Event.FAILED)
    story.bury(1, error_class, crashes=3)
    assert story.breaches == ["buried without a true reason"]


def test_poison_gets_three_tries(story):
    story.job(1, Kind.POISON)
    story.bury(1, "WorkerCrashed", crashes=3)
    for start in range(4):
        assert "poison not buried in three tries" not in story.breaches
        story.run(WorkerLife(story.a.master, start), 1, start, kind=Kind.POISON)
    assert story.breaches == ["poison not buried in three tries"]


def test_a_job_must_not_run_early_or_after_a_refusal_or_skip_an_attempt(story):
    story.job(1, answer=Event.REFUSED)
    story.run(story.a, 1, 0.1, 0.2)
    story.run(story.a, 2, 0.3, 0.4, kind=Kind.DELAYED)
    story.run(story.a, 3, 1, 2, attempt=2)
    assert len(checker.check(story.history)["ran out of turn"]) == 3


@pytest.mark.parametrize(("confirmed", "breaches"), [(1.5, ["unique lock exceeded"]), (2.5, [])])
def test_a_duplicate_must_not_get_in_before_the_first_has_ended(story, confirmed, breaches):
    story.run(story.a, 0, 1, 2, kind=Kind.UNIQUE)
    story.job(terms.UNIQUE_KEYS, Kind.UNIQUE, at=confirmed)
    story.run(story.a, terms.UNIQUE_KEYS, 3, 4)
    assert story.breaches == breaches


def test_a_concurrency_limit_binds_all_but_a_master_that_has_lapsed(story):
    for number in range(terms.CONCURRENCY):
        story.run(WorkerLife(story.b.master, number), number, 5, 6, kind=Kind.LIMITED)
    assert story.breaches == []
    story.run(story.a, 99, 5.5, 6, kind=Kind.LIMITED)
    assert story.breaches == ["limit exceeded"]
    story.a.master.outages.append((0, 5))
    assert story.breaches == []


def test_a_rate_binds(story):
    story.run(story.a, 99, 0.9, 0.999)
    for number in range(terms.RATE + 1):
        assert story.breaches == []
        story.run(story.a, number, 1 + number / 100, 1.001 + number / 100, kind=Kind.RATED)
    assert story.breaches == ["limit exceeded"]


@pytest.mark.parametrize(
    ("statuses", "breaches"),
    [
        ([(b"succeeded", b"1")], []),
        ([(b"succeeded", b"2")], ["result or status not stored"]),
        ([(b"succeeded", b"1"), (b"running", b"")], ["result or status not stored"]),
    ],
)
def test_a_tracked_job_that_succeeded_has_its_own_result(story, statuses, breaches):
    story.run(story.a, 1, 1, 2, kind=Kind.TRACKED)
    story.history.statuses = statuses
    assert story.breaches == breaches
