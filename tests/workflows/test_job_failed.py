"""JobFailed gives the class and message of the job's last exception, however the job then ended."""

import pickle

import pytest

from forkfetch import JobFailed
from forkfetch.testing import capture

SOURCE = """
class Declined(Exception): ...

@app.job(result_ttl=60, backoff=lambda *_: 600)
def charge(padding=""):
    raise Declined('no: "funds"\\n€')

@app.job(result_ttl=60)
def discard():
    raise Discard("not wanted")

@app.job(result_ttl=60, retries=0)
def asks():
    raise Retry

@app.job(result_ttl=60)
def poison():
    os._exit(3)

@app.job(result_ttl=60, unique=Unique(on_conflict="reject"))
def alone(): ...
"""
DECLINED = "Declined", 'no: "funds"\n€'


def error_of(handle):
    with pytest.raises(JobFailed) as caught:
        handle.result(timeout=10)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert vars(copy) == vars(caught.value)
    return copy.error_class, copy.error_message


def check_endings(jobs, run):
    dead, large = (jobs.charge.using(retries=0).enqueue(padding) for padding in ("", "x" * 100_000))
    expired, discarded = jobs.charge.using(expires=300).enqueue(), jobs.discard.enqueue()
    never_ran, after_a_failure = jobs.charge.enqueue(), jobs.charge.enqueue()
    assert never_ran.cancel()
    run()
    assert after_a_failure.cancel()
    assert [error_of(each) for each in (dead, large, expired, after_a_failure)] == [DECLINED] * 4
    assert expired.status() == "expired"
    assert error_of(discarded) == ("Discard", "not wanted")
    assert error_of(never_ran) == error_of(jobs.app.handle("unknown")) == (None, None)
    jobs.alone.enqueue()
    jobs.alone.using(jid="rejected").enqueue()
    assert error_of(jobs.app.handle("rejected")) == ("DuplicateJob", "another job holds its unique lock")


def test_in_a_worker(project, flags):
    jobs = project.define(SOURCE)
    check_endings(jobs, lambda: project.burst(*flags))


def test_after_a_crash(project):
    handle = project.define(SOURCE).poison.enqueue()
    project.start("--max-crashes", 1)
    assert error_of(handle)[0] == "WorkerCrashed"


def test_under_capture(project):
    jobs = project.define(SOURCE)
    with capture(jobs.app) as captured:
        jobs.asks.enqueue()
        with pytest.raises(JobFailed) as caught:
            captured.drain()
        assert (caught.value.error_class, caught.value.error_message) == ("Retry", "the job asked to be retried")
        check_endings(jobs, lambda: captured.drain(limit=5, raise_errors=False))
