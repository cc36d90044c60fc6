"""The starts and the waiters of an earlier release's limits, which went by their positions."""

import pytest

from harness.waiting import wait_for
from tests.support.state import waiting


@pytest.mark.parametrize("flags", [(), ("--no-preload",)], ids=["preloaded", "not preloaded"])
def test_spent_rates_and_their_waiters_carry_over_to_a_changed_list(project, old, new, flags):
    source = """
        @app.job(limits=[{}Rate(1, per=3600, key="user")], fair_by="user", result_ttl=600)
        def keyed(user): quick(user)
        whole = app.job(quick, name="whole", limits=[{}Rate(1, per=3600)])
    """
    project.define(source.format("", ""))
    old.evaluate("[keyed.enqueue_many([('a',), ('a',)]), whole.enqueue_many([(1,), (2,)])]")
    master = old.start()
    wait_for(lambda: waiting(project) == 2)
    assert master.stop() == 0

    project.define(source.format("Concurrency(2), ", "Concurrency(2), "))
    new.start(*flags).wait_until_idle()
    new.evaluate("[keyed.enqueue_many([('a',), ('b',)]), whole.enqueue(3).jid]")
    wait_for(lambda: waiting(project) + len(project.events("done")) == 7)
    assert project.values("done") == ["a", 1, "b"]
    assert sorted(project.redis.zrange("forkfetch:limits", 0, -1))[-2:] == [
        b'rate/3600s jobs.keyed(user) "a"',
        b"rate/3600s whole()",
    ]
    assert project.redis.keys("*#*") == []


def test_waiters_and_one_that_was_woken_keep_their_order(project, earlier, new):
    project.define("one = app.job(gated, name='one', limits=[Concurrency(1)])")
    earlier.evaluate("one.enqueue(0).jid")
    master = earlier.start("--shutdown-timeout", 0, workers=2)
    project.wait_for("start")
    earlier.evaluate("one.enqueue_many((n,) for n in range(1, 9))")
    wait_for(lambda: waiting(project) == 8)
    assert master.stop() == 0
    earlier.evaluate("one.enqueue(9).jid")
    project.open_gate()
    new.burst()
    assert (project.values("done"), project.leftovers()) == (list(range(10)), [])
