"""Batches and chains: what is enqueued, in what order, and what is refused."""

import itertools
import sys

import pytest

from forkfetch import App, BatchStatus, EnqueueError, JobFailed, ResultTimeout
from forkfetch.producer.filling import member_entries
from forkfetch.protocol import batches
from forkfetch.protocol.batches import Fill
from forkfetch.protocol.payloads import BatchRef
from harness.waiting import wait_for
from tests.workflows.conftest import HOOK, SOURCE, callbacks, labels


def test_then_follows_once_with_the_results_in_order(project, flags):
    jobs = project.define(SOURCE)
    calls = [(jobs.async_square if number % 2 else jobs.square).bind(number=number) for number in range(1200)]
    batch = jobs.app.batch([*calls, jobs.noop.bind()], **callbacks(jobs))
    assert batch.status() == BatchStatus("running", 1201, 1201, 0, 0, 0)
    with pytest.raises(ResultTimeout, match="1,201 of its members"):
        batch.wait(timeout=0.01)
    assert all("enqueued_at" in job for job in project.queued())
    project.burst(*flags, workers=2)
    squares = [number * number for number in range(1200)]
    assert project.values("callback") == [
        {"label": "then", "state": "succeeded", "counts": [1201, 1201, 0, 0], "results": squares}
    ]
    assert batch.wait() == BatchStatus("succeeded", 1201, 0, 1201, 0, 0)
    assert not batch.cancel()
    assert project.leftovers() == []
    assert 86000 < project.redis.ttl(f"forkfetch:batch:{batch.id}") <= 86400
    assert [0 < project.redis.ttl(key) <= 60 for key in project.redis.keys("forkfetch:results:*")] == [True, True]


def test_nothing_expires_until_the_callback_has_ended(project):
    jobs = project.define(SOURCE + "brief = app.job(name='brief', result_ttl=0.01)(lambda: 7)")
    batch = jobs.app.batch([jobs.brief.bind()], then=jobs.gated.bind())
    project.start()
    project.wait_for("start")
    wait_for(lambda: not project.redis.keys("forkfetch:result:*"), "the member's own result to expire")
    assert list(batch.results()) == [7]
    assert {project.redis.ttl(key) for key in project.redis.keys("forkfetch:[br][ae][ts][cu][hl][:t]*")} == {-1}


def test_an_empty_batch_or_chain_succeeds(project):
    jobs = project.define(SOURCE)
    for batch in (jobs.app.batch([], **callbacks(jobs)), jobs.app.chain(**callbacks(jobs))):
        assert batch.status() == BatchStatus("succeeded", 0, 0, 0, 0, 0)
    assert [job["args"] for job in project.queued()] == [["then"], ["then"]]


@pytest.mark.parametrize("name", ["doc-7", 'ünï "quoted" <b> \\ %20 *', "x" * 200])
def test_an_id_lets_one_batch_in(project, name):
    jobs = project.define(SOURCE)
    first = jobs.app.batch([jobs.square.bind(3)], id=f" {name}\n", **callbacks(jobs))
    endless = (jobs.square.bind(number) for number in itertools.count())
    second = jobs.app.batch(endless, id=name)
    assert [(each.id, each.duplicate) for each in (first, second)] == [(name, False), (name, True)]
    assert b"<" not in project.redis.lindex("queue:default", 0)
    project.burst()
    assert jobs.app.chain(jobs.square.bind(4), id=name).duplicate
    assert project.values("callback")[0]["results"] == list(jobs.app.find_batch(name).results()) == [9]
    assert jobs.app.find_batch("other") is None
    project.redis.delete(f"forkfetch:batch:{name}")
    with pytest.raises(JobFailed, match="Nothing is known"):
        first.status()


def test_no_member_runs_if_the_iterable_raises(project):
    jobs = project.define(SOURCE)

    def calls():
        yield from (jobs.quick.bind(number) for number in range(2500))
        assert project.redis.keys("forkfetch:unreleased:*")
        raise KeyError("the database went away")

    with pytest.raises(KeyError):
        jobs.app.batch(calls(), id="mine", **callbacks(jobs))
    assert project.redis.keys("*") == []


def test_no_member_runs_if_redis_loses_the_first_ones(project):
    jobs = project.define(SOURCE)

    def calls():
        yield from (jobs.quick.bind(number) for number in range(1500))
        project.redis.flushall()

    with pytest.raises(EnqueueError, match="Nothing was enqueued"):
        jobs.app.batch(calls())
    assert project.queued() == []


KILLED = """
import jobs, os, forkfetch.protocol.batches
def calls():
    yield from (jobs.quick.bind(number) for number in range(1500))
    {while_filling}
forkfetch.protocol.batches.advance = lambda *_: os._exit(9)
jobs.app.batch(calls(), then=jobs.report.bind("then"))
"""


def test_a_producer_that_dies_leaves_none_of_a_batch_or_all_of_it(project):
    project.define(SOURCE)
    assert project.run(sys.executable, "-c", KILLED.format(while_filling="os._exit(9)")).returncode == 9
    [abandoned] = project.leftovers()
    assert 0 < project.redis.ttl(abandoned) <= 3600
    assert project.run(sys.executable, "-c", KILLED.format(while_filling="")).returncode == 9
    assert 0 < len(project.queued()) < 1500
    project.burst()
    assert project.values("done") == list(range(1500))
    assert labels(project) == ["then"]
    assert project.leftovers() == [abandoned]


def test_bad_input_raises_at_once_and_enqueues_nothing(project):
    jobs, other = project.define(SOURCE), App()
    foreign, good = other.job(name="foreign")(lambda: None).bind(), jobs.noop.bind()
    for error, words, attempt in [
        (TypeError, "then must be a bound call", lambda: jobs.app.batch([good], then=jobs.noop)),
        (TypeError, "on_failure must be a bound call", lambda: jobs.app.chain(good, on_failure=print)),
        (TypeError, "A member must be a bound call", lambda: jobs.app.batch([good, (1,)])),
        (TypeError, r"app.chain\(\*calls\)", lambda: jobs.app.chain([good, good])),
        (TypeError, "takes two arguments", lambda: jobs.app.on_finish(lambda job: None)),
        (TypeError, "iterable of bound calls", lambda: jobs.app.batch(good)),
        (TypeError, "do not fit", lambda: jobs.square.bind(1, 2)),
        (TypeError, "cannot be sent", lambda: jobs.square.bind("1")),
        (ValueError, "another App", lambda: jobs.app.batch([good, foreign])),
        (ValueError, "another App", lambda: jobs.app.batch([good], then=foreign)),
        (ValueError, "another App", lambda: jobs.noop.enqueue_many([foreign])),
        (ValueError, "as a whole", lambda: jobs.app.batch([jobs.noop.using(on_commit=True).bind()])),
        (ValueError, "1 to 200 printable", lambda: jobs.app.batch([good], id="x" * 201)),
        (ValueError, "1 to 200 printable", lambda: jobs.app.batch([good], id="a\nb")),
        (ValueError, "1 to 200 printable", lambda: jobs.noop.using(jid=" ")),
        (TypeError, "must be a string", lambda: jobs.noop.using(jid=7)),
        (ValueError, "cannot share a jid", lambda: jobs.noop.using(jid="a").enqueue_many([()])),
    ]:
        with pytest.raises(error, match=words):
            attempt()
    assert project.redis.keys("*") == []
    with pytest.raises(RuntimeError, match="Only a member"):
        jobs.app.batch([]).add([good])


def test_enqueue_many_takes_bound_calls_whose_own_options_win(project):
    jobs = project.define(SOURCE)
    value = [1]
    calls = [jobs.quick.bind(value=value), (2,), jobs.noop.using(queue="own", meta={"b": 2}).bind(3)]
    calls += [jobs.quick.using(jid="same").bind(number) for number in (4, 5)]
    value.append("later")
    assert jobs.quick.using(queue="many", meta={"a": 1}).enqueue_many(calls) == 4
    assert [(job["args"], job.get("kwargs")) for job in project.queued("many")] == [
        ([], {"value": [1]}), ([2], None), ([4], None),
    ]  # fmt: skip
    assert [(job["class"], job["meta"]) for job in project.queued("own")] == [("jobs.noop", {"a": 1, "b": 2})]


STEPS = """
@app.job(result_ttl=60)
def step(name, adds=0):
    batch = current_job().batch
    note("step", [name, list(batch.results())])
    batch.add(square.bind(number) for number in range(adds))
    return name
"""


def test_a_chain_runs_each_step_after_the_last_and_what_that_added(project, flags):
    jobs = project.define(SOURCE + STEPS)
    jobs.app.chain(jobs.step.bind("a", 3), jobs.step.bind("b"), jobs.step.bind("c"), **callbacks(jobs))
    assert len(project.queued()) == 1
    project.burst(*flags, workers=2)
    assert project.values("step") == [["a", []], ["b", ["a", 0, 1, 4]], ["c", ["a", 0, 1, 4, "b"]]]
    assert labels(project) == ["then"]
    assert project.leftovers() == []


@pytest.mark.parametrize(
    ("second", "label", "counts"), [("fail", "on_failure", [302, 1, 1, 300]), ("discard", "then", [302, 1, 0, 301])]
)
def test_a_chain_stops_at_a_step_that_does_not_succeed(project, second, label, counts):
    jobs = project.define(SOURCE + HOOK)
    rest = [jobs.quick.bind(number) for number in range(300)]
    jobs.app.chain(jobs.noop.bind(), getattr(jobs, second).bind(), *rest, **callbacks(jobs))
    project.burst()
    assert [(each["label"], each["counts"]) for each in project.values("callback")] == [(label, counts)]
    assert project.values("done") == []
    assert project.values("finish").count(["quick", "cancelled"]) == 300


ADDING = """
@app.job(backoff=lambda *_: 0)
def spread(count):
    job = current_job()
    job.batch.add(square.bind(number) for number in range(count))
    try:
        job.batch.add([square.bind(-1), "no call"])
    except TypeError:
        pass
    if job.attempt == 1:
        raise ValueError("after it added")
    if not (HERE / "crashed").exists():
        (HERE / "crashed").touch()
        os._exit(1)

@app.job
async def nest(depth, leaf):
    if depth:
        current_job().batch.add([square.bind(depth), nest.bind(depth - 1, leaf)], then=report.bind(f"depth {depth}"))
    elif leaf == "fails":
        current_job().batch.add([fail.bind()])
    elif leaf == "is too deep":
        for attempt in (lambda: current_job().batch.add([], then=noop.bind()), current_job().batch.wait):
            try:
                attempt()
            except Exception as error:
                note("refused", str(error))
    else:
        current_job().batch.add([], then=adds_to_what_ended.bind())

@app.job
def adds_to_what_ended():
    try:
        current_job().batch.add([noop.bind()])
    except RuntimeError as error:
        note("refused", str(error)[:13])
"""


def test_a_rerun_adds_nothing_twice(project, flags):
    jobs = project.define(SOURCE + ADDING)
    batch = jobs.app.batch([jobs.spread.bind(1100)], **callbacks(jobs))
    project.start(*flags)
    [callback] = project.wait_for("callback")
    assert callback["value"]["counts"] == [1101, 1101, 0, 0]
    assert sorted(project.values("square")) == list(range(1100))
    assert list(batch.results()) == [number * number for number in range(1100)]


def test_an_inner_batch_holds_the_outer_open_until_its_callback_has_ended(project, flags):
    jobs = project.define(SOURCE + ADDING)
    jobs.app.batch([jobs.nest.bind(3, "succeeds")], **callbacks(jobs))
    project.burst(*flags, workers=2)
    assert [(each["label"], each["results"]) for each in project.values("callback")] == [
        ("depth 1", [1]), ("depth 2", [4]), ("depth 3", [9]), ("then", []),
    ]  # fmt: skip
    assert "Only a member" in project.values("refused")[0]
    assert project.leftovers() == []
    assert all(project.redis.ttl(key) > 0 for key in project.redis.keys("forkfetch:batch:*"))


def test_a_failure_at_any_depth_fails_every_batch_round_it(project):
    jobs = project.define(SOURCE + ADDING)
    batch = jobs.app.batch([jobs.nest.bind(20, "fails")], **callbacks(jobs))
    project.burst()
    assert labels(project) == ["on_failure"]
    assert batch.status() == BatchStatus("failed", 2, 0, 1, 1, 0)
    jobs.app.batch([jobs.nest.bind(20, "is too deep")])
    project.burst()
    too_deep, own_batch = project.values("refused")
    assert "20 deep at most" in too_deep
    assert "cannot wait for its own batch" in own_batch


def test_members_keep_their_own_options(project):
    jobs = project.define(
        SOURCE + "limited = app.job(name='limited', limits=[Concurrency(1)])(lambda: time.sleep(0.01))"
    )
    later, elsewhere = jobs.quick.using(delay=0.2).bind("later"), jobs.quick.using(queue="other").bind("elsewhere")
    batch = jobs.app.batch([later, elsewhere, *[jobs.limited.bind()] * 6], **callbacks(jobs))
    assert (len(project.stored("schedule")), len(project.queued("other"))) == (1, 1)
    project.start("--queues", "default,other", workers=2)
    assert batch.wait(timeout=30) == BatchStatus("succeeded", 8, 0, 8, 0, 0)


def test_a_full_redis_refuses_a_batch_and_finishes_one_that_is_in(project):
    jobs = project.define(SOURCE + ADDING)
    (project.folder / "crashed").touch()
    jobs.app.batch([jobs.spread.bind(2500)], then=jobs.quick.bind("then"))
    project.redis.config_set("maxmemory", 1)
    with pytest.raises(EnqueueError, match="Redis is full"):
        jobs.app.batch([jobs.noop.bind()] * 1001)
    project.start()
    project.wait_for("done")
    assert len(project.values("square")) == 2500


def test_a_fill_that_comes_again_after_its_batch_has_opened_changes_nothing(project):
    jobs = project.define(SOURCE)
    entries = list(member_entries(jobs.app._client, [jobs.noop.bind()] * 500, BatchRef("mine")))
    fills = [(Fill("token", 0, "mine"), entries[:200]), (Fill("token", 200, "mine", 500), entries[200:])]
    for request, chunk in fills * 2:
        assert jobs.app._client.pool.use(batches.fill, request, chunk).answer == "done"
    assert (project.redis.llen("forkfetch:unreleased:token"), len(project.queued())) == (300, 200)
    assert project.redis.ttl("forkfetch:unreleased:token") == -1
