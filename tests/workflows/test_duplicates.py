"""A batch waits for the job that kept a member out, and takes that job's outcome and result."""

import pytest

from forkfetch import BatchStatus
from forkfetch.admin import Admin
from forkfetch.producer.filling import member_entries
from forkfetch.protocol import batches
from forkfetch.protocol.batches import Fill
from forkfetch.protocol.payloads import BatchRef
from forkfetch.testing import capture
from harness.waiting import wait_for
from tests.workflows.conftest import SOURCE, callbacks, labels

UNIQUE = """
def work(doc, version, ending="returns"):
    note("built", [doc, version])
    if ending != "returns":
        raise ValueError if ending == "fails" else Discard
    return version

def unique(name, rule, function=work, **options):
    return app.job(name=name, unique=rule, result_ttl=60, **{"retries": 0, **options})(function)

LOCKS = {mode: Unique(key="doc", on_conflict=mode) for mode in ("log", "raise", "reject", "replace", "reschedule")}
LOCKS |= {kind: Unique(kind, key="doc", ttl=60) for kind in ("until_executing", "until_expired")}
LOCKS |= {"debounce": Debounce(0.01, key="doc"), "jid": None}
BUILDS = {name: unique(name, rule) for name, rule in LOCKS.items()}
BUILDS["jid"] = BUILDS["jid"].using(jid="the one")
build, replacing = BUILDS["log"], BUILDS["replace"]

@app.job
def adds(doc, is_inner):
    call = build.bind(doc, 2)
    current_job().batch.add([] if is_inner else [call], then=call if is_inner else None)
"""
KEPT_OUT = ("log", "raise", "reject", "until_executing", "until_expired", "jid")


def states(waiting):
    return [batch.status().state for batch in waiting]


def test_then_waits_for_the_job_that_kept_a_member_out(project, flags):
    jobs = project.define(SOURCE + UNIQUE)
    originals = [jobs.BUILDS[name].using(queue="slow").enqueue("doc", 1) for name in KEPT_OUT]
    members = [jobs.BUILDS[name].bind("doc", 2) for name in KEPT_OUT]
    batch = jobs.app.batch([*members, jobs.square.bind(3)], **callbacks(jobs))
    project.burst(*flags, "--queues", "default")
    assert (labels(project), batch.status()) == ([], BatchStatus("running", 7, 6, 1, 0, 0))
    with Admin(project.url) as admin:
        shown = [(each.id, each.state, each.queue, each.duplicate) for each in admin.pending_members(batch.id)]
    assert shown == [(original.jid, "queued", "slow", True) for original in originals]
    project.burst(*flags, "--queues", "default,slow")
    assert project.values("callback") == [
        {"label": "then", "state": "succeeded", "counts": [7, 7, 0, 0], "results": [1] * 6 + [9]}
    ]
    assert [key for key in project.leftovers() if "unique" not in key] == []  # An until_expired lock stays.


@pytest.fixture
def captured(project):
    jobs = project.define(SOURCE + UNIQUE)
    with capture(jobs.app) as capturing:
        yield jobs, capturing


@pytest.mark.parametrize(("ending", "counts"), [("fails", (1, 0)), ("is cancelled", (1, 0)), ("discards", (0, 1))])
def test_a_duplicate_ends_as_that_job_does(captured, ending, counts):
    jobs, _ = captured
    original = jobs.build.enqueue("doc", 1, ending)
    batch = jobs.app.batch([jobs.build.bind("doc", 2)])
    assert batch.status().pending == 1
    if ending == "is cancelled":
        original.cancel()
    status = batch.wait(timeout=10)
    assert (status.failed, status.skipped) == counts


def test_steps_added_calls_and_inner_callbacks_wait_too(captured):
    jobs, capturing = captured
    for doc in ("step", "added", "inner"):
        jobs.build.using(delay=600).enqueue(doc, 1)
    chain = jobs.app.chain(jobs.build.bind("step", 2), jobs.square.bind(3))
    waiting = [chain, *(jobs.app.batch([jobs.adds.bind(doc, doc == "inner")]) for doc in ("added", "inner"))]
    capturing.drain(limit=2)
    assert states(waiting) == ["running"] * 3
    capturing.drain()
    assert [list(batch.results()) for batch in waiting] == [[1, 9], [1], [1]]


@pytest.mark.parametrize("name", ["replace", "debounce"])
def test_waiters_follow_a_job_that_is_replaced(captured, name):
    jobs, capturing = captured
    job = jobs.BUILDS[name]
    waiting = [jobs.app.batch([job.using(jid="first").bind("doc", 1)])]
    waiting.append(jobs.app.batch([jobs.noop.using(jid="first").bind()]))
    waiting.append(jobs.app.batch(job.bind("doc", version) for version in (2, 3, 4)))
    job.enqueue("doc", 5)
    assert states(waiting) == ["running"] * 3
    assert capturing.drain() == 1
    assert [list(batch.results()) for batch in waiting] == [[5]] * 3
    assert waiting[2].status() == BatchStatus("succeeded", 3, 0, 1, 0, 2)


@pytest.mark.parametrize(("newest", "state", "results"), [("runs", "succeeded", [3]), ("is cancelled", "failed", [])])
def test_a_debounced_member_that_fails_after_newer_calls_follows_the_newest(project, newest, state, results):
    source = """
@app.job(unique=Debounce(0.01, key="doc"), result_ttl=60)
def index(doc, version):
    if version == 1:
        gated()
        raise ValueError
    return version
"""
    jobs = project.define(source)
    batch = jobs.app.batch([jobs.index.bind("doc", 1)])
    project.start()
    project.wait_for("start")
    *_, last = (jobs.index.enqueue("doc", version) for version in (2, 3))
    assert newest == "runs" or last.cancel()
    project.open_gate()
    assert (batch.wait(timeout=20).state, list(batch.results())) == (state, results)


def test_a_member_that_may_not_run_beside_another_job_waits_its_turn(project):
    source = """
def alone(mode):
    return app.job(name=mode, unique=Unique("while_executing", on_conflict=mode), result_ttl=60)(lambda: gated() or 1)

ALONE = [alone(mode) for mode in ("log", "reject")]
"""
    jobs = project.define(source)
    for job in jobs.ALONE:
        job.enqueue()
    project.start("--threads", 4)
    project.wait_for("start", 2)
    batch = jobs.app.batch(job.bind() for job in jobs.ALONE)
    with Admin(project.url) as admin:
        wait_for(lambda: {each.state for each in admin.pending_members(batch.id)} <= {"waiting"}, "the members")
    project.open_gate()
    assert (batch.wait(timeout=20).succeeded, list(batch.results())) == (2, [1, 1])


@pytest.mark.parametrize("name", ["until_expired", "jid"])
@pytest.mark.parametrize(("ending", "results"), [("returns", [9]), ("fails", [])])
def test_a_duplicate_of_a_job_that_has_succeeded_is_skipped_and_one_of_a_dead_job_has_failed(
    captured, name, ending, results
):
    jobs, capturing = captured
    jobs.BUILDS[name].enqueue("doc", 1, ending)
    capturing.drain(raise_errors=False)
    expected = BatchStatus("succeeded", 1, 0, 0, 0, 1) if results else BatchStatus("failed", 1, 0, 0, 1, 0)
    assert jobs.app.batch([jobs.BUILDS[name].bind("doc", 2)]).status() == expected
    chain = jobs.app.chain(jobs.BUILDS[name].bind("doc", 2), jobs.square.bind(3))
    status = chain.wait(timeout=10)
    assert (status.state, status.skipped, list(chain.results())) == (expected.state, 1, results)


def test_a_long_row_of_skipped_steps_takes_several_scripts(project):
    jobs = project.define(SOURCE)
    jobs.square.using(jid="done").enqueue(2)
    project.burst()
    entries = list(member_entries(jobs.app._client, [jobs.square.using(jid="done").bind(2)] * 900, BatchRef("mine")))
    jobs.app._client.pool.use(batches.fill, Fill("token", 0, "mine", 900, is_chain=True), entries)
    chain = jobs.app.find_batch("mine")
    assert 0 < chain.status().skipped <= 200
    project.start()
    assert chain.wait(timeout=30) == BatchStatus("succeeded", 900, 0, 0, 0, 900)


def test_cancelling_a_batch_leaves_the_job_that_it_waits_for(captured):
    jobs, capturing = captured
    original = jobs.build.enqueue("doc", 1)
    cancelled, other = (jobs.app.batch([jobs.build.bind("doc", 2)]) for _ in range(2))
    assert cancelled.cancel()
    assert (cancelled.status(), original.status()) == (BatchStatus("cancelled", 1, 0, 0, 1, 0), "queued")
    capturing.drain()
    assert (cancelled.status().succeeded, list(other.results())) == (0, [1])


def test_many_waiters_leave_the_record_small_and_are_woken_in_steps(project):
    jobs = project.define(SOURCE + UNIQUE)
    replaced = [jobs.app.batch([jobs.replacing.bind("doc", version)]) for version in range(50)]
    original = jobs.replacing.using(jid="last").enqueue("doc", 50)
    large = jobs.app.batch([jobs.noop.using(jid="last").bind()] * 500)
    assert len(project.redis.hget("forkfetch:records", "last")) < 400
    assert original.cancel()
    assert 300 < large.status().pending < 500
    project.burst()
    assert set(states([*replaced, large])) == {"failed"}
    assert project.leftovers() == []


def test_a_job_that_is_lost_fails_the_batch_that_waits_for_it(project):
    jobs = project.define(SOURCE + UNIQUE)
    jobs.build.enqueue("doc", 1)
    batch = jobs.app.batch([jobs.build.bind("doc", 2)])
    project.redis.delete("queue:default")
    project.start()
    assert batch.wait(timeout=20).state == "failed"


CIRCLES = """
def wait_for_batch(calls):
    try:
        app.batch(calls).wait()
    except RuntimeError as error:
        note("refused", str(error))

def parent(doc, how):
    if current_job().meta:
        return
    again = PARENTS[doc].using(meta={"is": "a duplicate"}).bind(doc, how)
    if how == "itself":
        wait_for_batch([again])
    elif how == "by a member":
        app.batch([child.bind(doc)]).wait()
    elif how == "by an inner batch":
        wait_for_batch([child.bind(doc, "adds")])
    else:
        handle = child.enqueue(doc)
        handle.result() if how == "by a result" else asyncio.run(handle.aresult())

@app.job(result_ttl=60)
def child(doc, how="waits"):
    again = PARENTS[doc].using(meta={"is": "a duplicate"}).bind(doc, "")
    wait_for_batch([again]) if how == "waits" else current_job().batch.add([again], then=noop.bind())

RULES = {"lock": Unique(key="doc"), "jid": None, "turn": Unique("while_executing", key="doc")}
PARENTS = {name: app.job(name=name, unique=rule)(parent) for name, rule in RULES.items()}
PARENTS["jid"] = PARENTS["jid"].using(jid="parent")
"""
WAYS = [("lock", "itself"), ("jid", "itself"), ("turn", "itself"), ("lock", "by a member"), ("jid", "by a result")]
WAYS += [("lock", "by an inner batch")]


@pytest.mark.parametrize(("name", "how"), WAYS)
def test_a_wait_for_a_batch_that_waits_for_the_same_job_raises(project, name, how):
    jobs = project.define(CIRCLES)
    with capture(jobs.app) as capturing:
        jobs.PARENTS[name].enqueue(name, how)
        capturing.drain()
    [refusal] = project.values("refused")
    assert "which is waiting for this job" in refusal


@pytest.mark.long
def test_such_a_wait_raises_in_a_worker(project):
    jobs = project.define(CIRCLES)
    for name, how in (("lock", "by a result"), ("jid", "by an awaited result"), ("turn", "itself")):
        jobs.PARENTS[name].enqueue(name, how)
    project.burst("--threads", 6)
    assert len(project.values("refused")) == 3
    assert project.leftovers() == []
