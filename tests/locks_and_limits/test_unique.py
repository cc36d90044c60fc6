"""Unique jobs: the lock types, the conflict rules, and locks through every kind of move."""

import asyncio
import multiprocessing
import os
import signal
import time

import pytest

from forkfetch import App, DuplicateJob, Unique
from harness.waiting import wait_for
from tests.support.commands import calls, watching_scripts
from tests.support.state import locks, make_due, waiting

GATED = """
    @app.job(unique=Unique({}), result_ttl=60)
    def only(value=None, extra=None):
        note("start", [value, extra])
        wait_for_gate()
        note("done", [value, extra])
"""


def test_until_executed(project):
    only = project.define(GATED.format("")).only
    first, second = only.enqueue(1), only.enqueue(1)
    assert (first.duplicate, second.duplicate, second.jid) == (False, True, first.jid)
    project.start(workers=2)
    project.wait_for("start")
    assert only.enqueue(1).duplicate
    project.open_gate()
    first.result(30)
    assert locks(project) == []
    assert not only.enqueue(1).duplicate


def test_until_executing(project):
    only = project.define(GATED.format("'until_executing'")).only
    first = only.enqueue(1)
    assert only.enqueue(1).duplicate
    project.start()
    project.wait_for("start")
    second = only.enqueue(1)
    assert not second.duplicate
    assert locks(project) == [second.jid] != [first.jid]


def test_until_expired(project):
    only = project.define(GATED.format("'until_expired', ttl=600")).only
    project.open_gate()
    first = only.enqueue(1)
    project.burst()
    assert first.status() == "succeeded"
    assert only.enqueue(1).duplicate
    [key] = project.redis.keys("forkfetch:unique:*")
    assert 500 < project.redis.ttl(key) <= 600


def test_a_ttl_ends_a_lock_and_its_old_owner_does_not_free_the_new_one(project):
    only = project.define(GATED.format("ttl=0.2")).only
    first = only.enqueue(1)
    second = wait_for(lambda: (handle := only.using(delay=600).enqueue(1)).jid != first.jid and handle)
    project.redis.persist(project.redis.keys("forkfetch:unique:*")[0])
    project.open_gate()
    project.burst("--reaper", "none")  # It would unlist the lock, whose ttl has run out.
    assert first.status() == "succeeded"
    assert locks(project) == [second.jid]


@pytest.mark.parametrize(("rule", "status"), [("log", "cancelled"), ("reject", "dead"), ("raise", "retrying")])
def test_while_executing_turns_a_duplicate_away_when_it_would_start(project, rule, status):
    only = project.define(GATED.format(f"'while_executing', on_conflict='{rule}'")).only
    project.start(workers=2)
    first = only.enqueue(1)
    project.wait_for("start")
    second = only.enqueue(1)
    assert not second.duplicate
    wait_for(lambda: second.status() == status)
    project.open_gate()
    first.result(30)
    only.enqueue(1).result(30)
    assert len(project.events("start")) == 2


@pytest.mark.parametrize("rule", ["'until_and_while_executing'", "'while_executing', on_conflict='reschedule'"])
def test_a_second_job_waits_for_the_running_one(project, rule):
    only = project.define(GATED.format(rule)).only
    project.start(workers=2)
    only.enqueue(1)
    project.wait_for("start")
    second = only.enqueue(1)
    wait_for(lambda: waiting(project) == 1)
    if "until" in rule:
        assert only.enqueue(1).jid == second.jid
    project.open_gate()
    second.result(30)
    assert [each["event"] for each in project.events()] == ["start", "done"] * 2
    assert locks(project) == []


def test_log(project, caplog):
    only = project.define(GATED.format("")).only
    caplog.set_level("INFO")
    holder = only.enqueue(1).jid
    only.enqueue(1)
    assert caplog.messages == [f"jobs.only was not enqueued: jid={holder} holds its unique lock"]


def test_raise_stops_enqueue_many_and_counts_what_got_in(project):
    only = project.define(GATED.format("on_conflict='raise'")).only
    with pytest.raises(DuplicateJob) as caught:
        only.enqueue_many((n % 1500,) for n in range(3000))
    assert caught.value.enqueued == len(project.queued()) == 1500


def test_reject(project):
    only = project.define(GATED.format("key='value', on_conflict='reject'")).only
    first = only.enqueue(1, "first")
    assert only.enqueue(1, "second").duplicate
    [dead] = project.stored("dead")
    assert (dead["args"], dead["error_class"]) == ([1, "second"], "DuplicateJob")
    assert locks(project) == [first.jid]


def test_replace_debounces_and_never_touches_a_running_job(project):
    only = project.define(GATED.format("key='value', on_conflict='replace'")).only
    first = only.using(delay=100).enqueue(1, "a")
    only.using(delay=200).enqueue(1, "b")
    [(_, due)] = project.redis.zrange("schedule", 0, -1, withscores=True)
    assert due > time.time() + 150
    only.enqueue(1, "c")
    last = only.enqueue(1, "d")
    assert (first.status(), project.stored("schedule"), len(project.queued())) == ("cancelled", [], 1)
    project.start()
    project.wait_for("start")
    assert only.enqueue(1, "e").jid == last.jid
    project.open_gate()
    last.result(30)
    assert project.values("done") == [[1, "d"]]


def test_replace_finds_a_job_that_is_retrying_or_waiting_on_a_limit(project):
    jobs = project.define("""
        @app.job(unique=Unique(key="key", on_conflict="replace"), limits=[Rate(1, per=600)])
        def fails(key, version):
            raise ValueError
    """)
    project.start()
    jobs.fails.enqueue(1, "a")
    project.wait_for_stored("retry")
    assert not jobs.fails.enqueue(1, "b").duplicate
    wait_for(lambda: waiting(project) == 1)
    last = jobs.fails.using(delay=600).enqueue(1, "c")
    assert (project.stored("retry"), waiting(project), locks(project)) == ([], 0, [last.jid])


def test_replace_does_the_same_work_in_any_backlog(project):
    only = project.define(GATED.format("key='value', on_conflict='replace'")).only

    def commands_to_replace_in(backlog):
        job, middle = only.using(queue=f"of{backlog}"), backlog + backlog // 2
        job.enqueue_many((n, "old") for n in range(backlog, 2 * backlog))
        with watching_scripts(project) as scripts:
            assert job.enqueue_many((n, "new") for n in range(middle, middle + 500)) == 500
        assert max(sum(words[0] == "LPUSH" for words in script) for script in scripts) <= 200
        return [words for script in scripts for words in script]

    few, many = commands_to_replace_in(2000), commands_to_replace_in(20_000)
    assert len(many) <= len(few)
    assert not {"LREM", "LRANGE"} & {words[0] for words in many}
    assert all(words[-2] == "MAXLEN" and 0 < int(words[-1]) <= 100 for words in many if words[0] == "LPOS")


def test_large_jobs_are_replaced_a_few_to_a_script(project):
    jobs = project.define(GATED.format("key='value', on_conflict='replace'") + """
    raising = app.job(noop, name="raising", unique=Unique(on_conflict="raise"))
    """)  # fmt: skip
    jobs.only.enqueue_many((n, "x" * 200_000) for n in range(40))
    project.redis.config_resetstat()
    with pytest.raises(DuplicateJob) as caught:
        jobs.only.enqueue_many([*((n, "small") for n in range(40)), jobs.raising.bind(), jobs.raising.bind()])
    assert caught.value.enqueued == 41
    assert [job["args"] for job in project.queued()] == [[n, "small"] for n in range(40)] + [[]]
    assert calls(project)["evalsha"] >= 8


def test_jobs_that_are_replaced_deep_in_a_backlog_never_run(project):
    jobs = project.define("""
        @app.job(unique=Unique(key="doc", on_conflict="replace"))
        def index(doc, version):
            note("done", [doc, version])
    """)
    jobs.index.enqueue_many((doc, "old") for doc in range(1500))
    jobs.index.enqueue_many((doc, "new") for doc in range(500, 1000))
    project.burst("--reaper", "none")
    kept = [[doc, "old"] for doc in (*range(500), *range(1000, 1500))]
    assert project.values("done") == kept + [[doc, "new"] for doc in range(500, 1000)]
    assert project.leftovers() == []


@pytest.mark.parametrize("rule", ["Unique(key='doc', on_conflict='replace')", "Debounce(600, key='doc')"])
def test_a_job_is_replaced_whatever_its_jid(project, rule):
    jobs = project.define(f"""
        @app.job(unique={rule}, result_ttl=60)
        def index(doc, version):
            note("done", current_job().jid)
    """)
    jids = ['a"b', "a\\b", 'a\\"', "a|b,c;d", "%41", "<é> 😀", '","forkfetch":"', 'last "\\|%22']
    handles = [jobs.index.using(jid=jid, delay=600).enqueue(1, jid) for jid in jids]
    assert [handle.status() for handle in handles] == ["cancelled"] * 7 + ["scheduled"]
    assert locks(project) == [job["jid"] for job in project.stored("schedule")] == jids[-1:]
    make_due(project, "schedule")
    project.burst("--reaper", "none")
    assert (project.values("done"), handles[-1].status(), project.leftovers()) == (jids[-1:], "succeeded", [])


def test_reschedule_runs_the_duplicate_later_under_the_lock(project):
    only = project.define(GATED.format("on_conflict='reschedule'")).only
    project.start(workers=2)
    first, second = only.enqueue(1), only.enqueue(1)
    assert (second.duplicate, second.status()) == (False, "scheduled")

    project.wait_for("start")
    make_due(project, "schedule")
    wait_for(lambda: project.redis.zcount("schedule", 1, "inf"), "it to be put off again")
    assert locks(project) == [first.jid]
    project.open_gate()
    second.result(30)
    assert [each["event"] for each in project.events()] == ["start", "done"] * 2
    assert locks(project) == []


def test_keys(project):
    jobs = project.define("""
        @app.job(unique=Unique())
        def whole(a, b=2, *, c: float = 0.5): ...
        @app.job(unique=Unique(key=("a", "b")))
        def pair(a, b=2, c=3): ...
        @app.job(unique=Unique(key=lambda address: address.lower(), name="mail"))
        def welcome(address): ...
        @app.job(unique=Unique(key="to", name="mail"))
        def remind(to): ...
    """)

    def alike(*handles):
        return [handle.duplicate for handle in handles] == [False] + [True] * (len(handles) - 1)

    whole, pair = jobs.whole.enqueue, jobs.pair.enqueue
    assert alike(whole(7), whole(a=7), whole(7, 2), whole(b=2, a=7), jobs.whole.using(queue="x", delay=5).enqueue(7))
    assert alike(whole(7, c=1), whole(7, c=1.0))
    assert alike(whole({"x": 1, "y": 2}), whole({"y": 2, "x": 1}))
    assert alike(whole("7"), asyncio.run(jobs.whole.aenqueue("7")))
    assert alike(pair(7), pair(7, 2, 9), pair(c=0, a=7))
    assert alike(pair(7, 3))
    assert alike(jobs.welcome.enqueue("A@x"), jobs.welcome.enqueue("a@X"), jobs.remind.enqueue("a@x"))
    assert jobs.pair.enqueue_many((n % 10,) for n in range(2500)) == 9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Unique("forever"), "type must be one of until_executing"),
        (lambda: Unique(on_conflict="drop"), "on_conflict must be one of log"),
        (lambda: Unique("until_expired"), "Give it a ttl"),
        (lambda: Unique(ttl=0), "ttl"),
        (lambda: Unique(name=7), "name"),
        (lambda: App().job(name="f", unique=Unique(key="idd"))(lambda id: None), "'idd' is not a parameter"),
    ],
)
def test_mistakes_raise_at_decoration(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_sixteen_racing_producers_get_one_job_in_for_each_key(project):
    only = project.define(GATED.format("")).only
    context = multiprocessing.get_context("fork")
    line, admitted = context.Barrier(16), context.Array("i", 20)

    def race():
        for key in range(20):
            line.wait()
            if not only.enqueue(key).duplicate:
                with admitted.get_lock():
                    admitted[key] += 1

    producers = [context.Process(target=race) for _ in range(16)]
    for producer in producers:
        producer.start()
    for producer in producers:
        producer.join()
    assert admitted[:] == [1] * 20
    assert [job["args"] for job in project.queued()] == [[key] for key in range(20)]


def test_every_ending_frees_the_lock(project):
    jobs = project.define("""
        @app.job(unique=Unique(), retries=1, backoff=lambda *_: 0, timeout=0.2, result_ttl=60)
        def ends(how):
            if how == "discard":
                raise Discard("no")
            if how == "fail":
                raise ValueError
            if how == "poison":
                os._exit(1)
            if how == "timeout":
                time.sleep(30)
            return object() if how == "bad result" else None
    """)
    handles = [jobs.ends.enqueue(how) for how in ("succeed", "discard", "fail", "poison", "timeout", "bad result")]
    cancelled = [jobs.ends.enqueue("cancel"), jobs.ends.using(delay=600).enqueue("cancel later")]
    assert len(locks(project)) == 8
    assert all(handle.cancel() for handle in cancelled)
    project.start("--max-crashes", 1, "--reaper", "none")
    wait_for(lambda: [handle.status() for handle in handles] == ["succeeded", "cancelled", *["dead"] * 4])
    assert locks(project) == []


def test_a_unique_job_without_status_frees_its_lock_on_success(project):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: note('done', n))")
    jobs.only.enqueue_many((n,) for n in range(3000))
    project.burst("--reaper", "none", workers=2)
    assert sorted(project.values("done")) == list(range(3000))
    assert project.leftovers() == []


@pytest.mark.parametrize("lock", ["until_executed", "until_executing", "until_and_while_executing"])
@pytest.mark.long
def test_an_interrupted_job_is_back_in_its_own_lock(project, lock):
    jobs = project.define(f"""
        @app.job(unique=Unique("{lock}"), backoff=lambda *_: 600)
        def only():
            note("start")
            wait_for_gate()
            raise ValueError
    """)
    jid = jobs.only.enqueue().jid

    def run_until_it_starts():
        count = len(project.events("start"))
        master = project.start("--shutdown-timeout", 0, "--max-crashes", 9)
        return master, project.wait_for("start", count + 1)[-1]["pid"]

    def blocked_in(place):
        wait_for(place)
        return jobs.only.enqueue().jid == jid and locks(project) == [jid]

    master, _ = run_until_it_starts()
    master.stop()
    assert blocked_in(project.queued)

    master, worker = run_until_it_starts()
    project.redis.sadd("forkfetch:paused", "default")
    os.kill(worker, signal.SIGKILL)
    assert blocked_in(project.queued)

    project.redis.delete("forkfetch:paused")
    project.wait_for("start", 3)
    master.kill_tree()
    project.start("--max-crashes", 9)
    assert blocked_in(lambda: project.stored("schedule"))

    project.open_gate()
    assert blocked_in(lambda: project.stored("retry"))
    assert len(project.events("start")) == 4


def test_a_job_done_just_before_its_worker_dies_is_acknowledged_and_unlocked(project):
    jobs = project.define("""
        @app.job(unique=Unique())
        def only(n):
            note("done", n) if n != 700 else os._exit(1)
    """)
    jobs.only.enqueue_many((n,) for n in range(1000))
    project.burst("--max-crashes", 1, "--reaper", "none")
    assert project.values("done") == [n for n in range(1000) if n != 700]
    assert project.leftovers() == []


def test_a_job_done_just_before_a_slow_one_is_unlocked_while_that_runs(project):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda n: n == 700 and gated())")
    jobs.only.enqueue_many((n,) for n in range(701))
    project.start("--reaper", "none")
    project.wait_for("start")
    wait_for(lambda: len(locks(project)) == 1)
