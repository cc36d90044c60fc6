"""A batch's results are whole or raise, last for their result_ttl, and can be freed."""

import pytest

from forkfetch import ConfigError, JobFailed
from forkfetch.admin import Admin
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.operating.conftest import ctl  # noqa: F401
from tests.workflows.conftest import SOURCE

JOBS = """
@app.job
def unkept(value=0):
    return value

@app.job
async def async_unkept():
    return 250

@app.job
def nests():
    current_job().batch.add([], then=unkept.bind())

@app.job(retries=0)
def total():
    note("total", sum(current_job().batch.results()))

brief = app.job(name="brief", result_ttl=0.05)(lambda: 7)
lasting = app.job(name="lasting", result_ttl=7 * 86400)(lambda: 7)
"""


def check_unkept(jobs, run):
    jobs.unkept.using(jid="original").enqueue()
    members = [jobs.unkept.bind(), jobs.nests.bind(), jobs.noop.using(jid="original").bind(), jobs.async_unkept.bind()]
    batches = [jobs.app.batch([jobs.square.bind(2), member]) for member in members]
    whole = jobs.app.batch([jobs.unkept.bind(None), jobs.square.bind(2)])
    run()
    for batch in batches:
        with pytest.raises(ConfigError, match=r"jobs.\w*unkept returned a value .* Add result_ttl"):
            next(batch.results())
    assert list(whole.results()) == [4]


def test_a_value_that_was_not_kept_raises(project, flags):
    check_unkept(project.define(SOURCE + JOBS), lambda: project.burst(*flags))


def test_a_value_that_was_not_kept_raises_under_capture(project):
    jobs = project.define(SOURCE + JOBS)
    with capture(jobs.app) as captured:
        check_unkept(jobs, captured.drain)


def test_results_last_for_their_result_ttl_after_the_callback(project):
    jobs = project.define(SOURCE + JOBS)
    brief = jobs.app.batch([jobs.square.bind(2), jobs.brief.bind()], then=jobs.total.bind())
    lasting = jobs.app.batch([jobs.lasting.bind()])
    project.burst()
    wait_for(lambda: len(project.redis.keys("forkfetch:results:*")) == 1, "the brief results to lapse")
    assert (project.values("total"), brief.status().succeeded, list(lasting.results())) == ([11], 2, [7])
    with pytest.raises(JobFailed, match="have lapsed or been deleted"):
        next(brief.results())
    for key in (f"forkfetch:batch:{lasting.id}", *project.redis.keys("forkfetch:results:*")):
        assert project.redis.ttl(key) > 6 * 86400


def test_a_dead_callback_that_is_retried_by_hand_keeps_the_results_again(project):
    jobs = project.define(SOURCE + JOBS)
    batch = jobs.app.batch([jobs.square.bind(2)], then=jobs.fail.bind())
    project.burst()
    keys = [f"forkfetch:batch:{batch.id}", *project.redis.keys("forkfetch:results:*")]
    assert [project.redis.ttl(key) > 0 for key in keys] == [True, True]
    with Admin(project.url) as admin:
        admin.retry(admin.jobs("dead"))
        assert [project.redis.ttl(key) for key in keys] == [-1, -1]
        admin.delete(admin.jobs("queued"))
    assert [project.redis.ttl(key) > 0 for key in keys] == [True, True]


def test_results_that_go_in_part_or_while_they_are_read_raise(project):
    jobs = project.define(SOURCE + "same = app.job(name='same', result_ttl=60)(lambda number: number)")
    batch = jobs.app.batch(map(jobs.same.bind, range(1001)), id="mine")
    project.burst()
    readers = [batch.results() for _ in range(3)]
    assert [next(reader) for reader in readers] == [0, 0, 0]

    def read_on():
        with pytest.raises(JobFailed, match="have lapsed or been deleted"):
            list(readers.pop())

    project.redis.delete(*project.redis.keys("forkfetch:results:*:1"))
    read_on()
    with Admin(project.url) as admin:
        assert admin.delete_batch("mine")
    read_on()
    assert not jobs.app.batch([], id="mine").duplicate
    read_on()


def test_an_ended_batch_is_deleted_on_a_full_redis(project, ctl):  # noqa: F811
    jobs = project.define(SOURCE)
    for name in ("by hand", "by command"):
        jobs.app.batch([jobs.square.bind(2)], id=name)
    project.burst()
    [token] = project.redis.hmget("forkfetch:batch:by hand", "token")
    project.redis.hset("forkfetch:batch:by hand", "positions", 25_000)  # So that it takes several steps.
    project.redis.hset(f"forkfetch:results:{token.decode()}:24", "24999", '"jobs.square"\n1')
    still_open = jobs.app.batch([jobs.noop.bind()], id="open")
    project.redis.config_set("maxmemory", 1)
    with Admin(project.url) as admin:
        assert [admin.delete_batch(name) for name in ("by hand", "by hand", "open")] == [True, False, False]
        assert "has not ended" in ctl("batches", "open", "--delete", status=1).stderr
        assert ctl("batches", "by command", "--delete").stdout.strip() == "Deleted 1 batch."
        assert list(admin.batches(ended=True)) == []
    assert project.redis.keys("forkfetch:results:*") == []
    assert project.redis.keys("forkfetch:batch:*") == [b"forkfetch:batch:open"]
    assert still_open.status().pending == 1


def test_the_callback_of_a_deleted_batch_leaves_a_new_batch_of_that_id_alone(project):
    jobs = project.define(SOURCE)
    jobs.app.batch([], id="mine", then=jobs.noop.using(jid="old").bind())
    with Admin(project.url) as admin:
        assert admin.delete_batch("mine")
    jobs.app.batch([], id="mine", then=jobs.noop.bind())
    assert jobs.app.handle("old").cancel()
    assert project.redis.ttl("forkfetch:batch:mine") == -1


def test_the_results_of_a_running_batch_are_given_only_to_a_caller_that_asks_for_those_so_far(project):
    jobs = project.define("""
        @app.job(result_ttl=60)
        def count(n, gate):
            wait_for_gate(gate)
            return n
    """)
    project.open_gate("first")
    batch = jobs.app.batch([jobs.count.bind(1, "first"), jobs.count.bind(2, "second")])
    project.start()
    wait_for(lambda: batch.status().succeeded == 1)
    with pytest.raises(RuntimeError, match=r"not whole, as it still waits for 1 of its members. Call wait\(\)"):
        sum(batch.results())
    assert list(batch.results(so_far=True)) == [1]
    project.open_gate("second")
    batch.wait(30)
    assert list(batch.results()) == [1, 2]
