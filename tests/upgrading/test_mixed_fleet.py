"""Both releases at once on one Redis, as in the middle of a deploy."""

import signal

import pytest

from harness.waiting import wait_for
from tests.support.state import locks, waiting
from tests.upgrading.conftest import assert_nothing_is_left


def test_both_kinds_of_producer_and_master_share_the_work_the_locks_and_the_limits(project, old, new):
    # The kernel frees a file lock when its holder dies, so a job that finds it taken has broken the limit.
    project.define("""
        import fcntl, forkfetch

        def record(label):
            note("done", [label, forkfetch.__file__])
            return label

        plain = app.job(record, name="plain")
        only = app.job(record, name="only", unique=Unique(), result_ttl=600)

        @app.job(limits=[Concurrency(1, key="tenant")], result_ttl=600)
        def limited(label, tenant="one"):
            with open(HERE / tenant, "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.002)
                return record(label)

        @app.job(backoff=lambda *_: 0, result_ttl=600)
        def flaky(label):
            if current_job().attempt < 3:
                raise Retry
            return record(label)

        def send(who):
            plain.enqueue_many((f"{who} plain {n}",) for n in range(500))
            sent = {f"only {n}": only.enqueue(f"only {n}").jid for n in range(50)}
            for n in range(50):
                sent[f"{who} limited {n}"] = limited.enqueue(f"{who} limited {n}", "one").jid
                sent[f"{who} flaky {n}"] = flaky.enqueue(f"{who} flaky {n}").jid
            return sent
    """)
    project.redis.sadd("forkfetch:paused", "default")
    masters = [version.start(workers=2, ttl=None).wait_until_idle(2) for version in (old, new)]
    by_old, by_new = old.evaluate("send('old')"), new.evaluate("send('new')")
    assert all(by_old[label] == by_new[label] for label in by_old.keys() & by_new.keys())
    project.redis.delete("forkfetch:paused")
    jids = by_old | by_new
    for version in (old, new):
        assert version.evaluate(f"[app.handle(jid).result(50) for jid in {list(jids.values())}]") == list(jids)
    project.wait_for("done", len(jids) + 1000)
    assert [master.stop() for master in masters] == [0, 0]
    labels, packages = zip(*project.values("done"), strict=True)
    assert len(labels) == len(set(labels)) == len(jids) + 1000
    assert len(set(packages)) == 2
    assert project.stored("retry") == project.stored("dead") == []
    assert_nothing_is_left(project)


@pytest.mark.parametrize("death", ["killed", "stopped past its TTL"])
def test_each_recovers_the_others_master_with_its_jobs_locks_and_permits(project, both, death):
    doomed, survivor = both
    project.define("""
        @app.job(unique=Unique(), limits=[Concurrency(1)], result_ttl=600)
        def limited(label):
            gated(label, str(os.getppid()))
            return label

        @app.job(unique=Unique("until_executing"))
        def reindex():
            gated("reindex", str(os.getppid()))
    """)
    first = doomed.start(workers=3, ttl=1)
    holder, _ = doomed.evaluate("[limited.enqueue('holder').jid, reindex.enqueue().jid]")
    project.wait_for("start", 2)
    waiter = survivor.evaluate("limited.enqueue('waiter').jid")
    wait_for(lambda: waiting(project) == 1)
    second = survivor.start(workers=3).wait_until_idle(3)
    assert sorted(locks(project)) == sorted([holder, waiter])

    first.kill_tree() if death == "killed" else first.signal(signal.SIGSTOP)
    second.wait_for_log("Re-queued 2 orphaned jobs")
    project.open_gate(second.pid)
    results = f"[app.handle(jid).result(50) for jid in {[holder, waiter]}]"
    assert doomed.evaluate(results) == survivor.evaluate(results) == ["holder", "waiter"]
    project.wait_for("done", 3)
    if death != "killed":
        project.open_gate(first.pid)
        first.signal(signal.SIGCONT)
        first.wait_until_idle(3)
        assert first.stop() == 0
    assert second.stop() == 0
    assert sorted(project.values("start")) == ["holder", "holder", "reindex", "reindex", "waiter"]
    assert project.queued() == []
    assert_nothing_is_left(project)


def test_a_job_that_kills_whole_trees_is_buried_on_the_third_by_turns(project, both):
    project.define("""
        @app.job
        def kill_tree():
            note("poison")
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
    """)
    both[0].evaluate("kill_tree.enqueue().jid")
    for version in (*both, both[0]):
        assert version.start().wait() == -signal.SIGKILL
    both[1].burst()
    assert [job["crashes"] for job in project.stored("dead")] == [len(project.events("poison"))] == [3]
    assert_nothing_is_left(project)


def test_the_last_release_recovers_a_master_that_ran_many_jobs_at_once(project, old, new):
    jobs = project.define("""
        @app.job(limits=[Concurrency(20)], unique=Unique())
        def limited(number):
            gated(number)
    """)
    jobs.limited.enqueue_many((number,) for number in range(20))
    project.push("jobs.gated", "grouped", crashes=2, crash_group={"id": "a1", "size": 2})
    suspects = {"one suspect", "another"}
    for name in suspects:
        project.push("jobs.gated", name, crashes=2)
    master = new.start("--threads", 30)
    project.wait_for("start", 22)
    wait_for(lambda: len(project.working()) == 23)
    [alone] = suspects & set(project.values("start"))
    master.kill_tree()
    project.open_gate()
    survivor = old.start(workers=2)
    project.wait_for("done", 22)
    assert survivor.stop() == 0
    assert set(project.values("done")) == {*range(20), "grouped", *suspects} - {alone}
    assert [job["args"] for job in project.stored("dead")] == [[alone]]
    assert_nothing_is_left(project)
