"""Listing, showing and cancelling batches and jobs, and what the doctor says of them."""

import json
from itertools import islice

import pytest

from forkfetch.admin.queries import batch_listing
from harness.waiting import wait_for
from tests.operating.test_ctl import rows

SOURCE = """
@app.job(backoff=lambda *_: 600)
def fails():
    raise ValueError

limited = app.job(name="limited", limits=[Rate(1, per=600)])(lambda: None)

@app.job
def nests():
    current_job().batch.add([noop.using(queue="idle").bind()], then=quick.bind())

@app.job
def slow_to_stop():
    note("start")
    try:
        wait_for_gate()
    except JobCancelled:
        note("told")
        wait_for_gate()
        raise
"""


def findings(admin, check):
    return [(each.level, each.message) for each in admin.doctor() if each.check == check]


def test_a_batch_shows_where_each_pending_member_is_and_is_cancelled(project, admin, ctl):
    jobs = project.define(SOURCE)
    named = {
        "retrying": jobs.fails, "waiting": jobs.limited, "scheduled": jobs.noop.using(delay=600, queue="later"),
        "queued": jobs.noop.using(queue="idle"), "missing": jobs.noop.using(queue="deleted"),
        "running": jobs.slow_to_stop,
    }  # fmt: skip
    calls = [jobs.limited.bind(), jobs.nests.bind(), *(job.using(jid=state).bind() for state, job in named.items())]
    batch = jobs.app.batch(calls, then=jobs.quick.bind(), on_failure=jobs.noop.bind(), id="Doc 7")
    master = project.start("--queues", "default")
    project.wait_for("start")
    (housekeeper,) = wait_for(lambda: master.children("housekeeper"))
    housekeeper.suspend()  # Its reaper would end the missing one.
    project.redis.delete("queue:deleted")

    outer, inner = admin.batches()
    assert (outer.id, outer.kind, outer.total, outer.pending, outer.succeeded) == ("Doc 7", "batch", 9, 7, 2)
    assert (outer.then, outer.on_failure, inner.outer, inner.then) == ("jobs.quick", "jobs.noop", "Doc 7", "jobs.quick")
    members = list(admin.pending_members("Doc 7"))
    assert [(each.id, each.state) for each in members] == [*zip(named, named, strict=True), (inner.id, "batch")]
    assert [each.queue for each in members] == ["default", "default", "later", "idle", "deleted", "default", None]
    assert members[2].at == pytest.approx(outer.created_at + 600, abs=1)
    assert [row[:4] for row in rows(ctl("batches"))[1:]] == [
        ["Doc 7", "batch", "running", "9"], [inner.id, "inner batch", "running", "1"],
    ]  # fmt: skip
    shown = ctl("batches", " Doc 7 ")
    assert "9: 7 pending, 2 succeeded, 0 failed, 0 skipped" in shown.stdout
    assert ["waiting", "waiting on a limit", "default", "limited"] in [row[:4] for row in rows(shown)]
    some = ctl("batches", "Doc 7", "--limit", 2, "--json")
    assert [each["id"] for each in json.loads(some.stdout)[0]["members"]] == ["retrying", "waiting"]
    assert "more members" in some.stderr

    assert ctl("cancel", "missing").stdout == "Cancelled 1 job.\n"
    assert admin.batch("Doc 7").failed == 1
    housekeeper.resume()
    assert "Nothing was changed" in ctl("batches", "Doc 7", "--cancel", input="n\n", status=1).stderr
    assert not admin.batch("Doc 7").cancelling
    assert ctl("batches", "Doc 7", inner.id, "--cancel", input="y\n").stdout.endswith("Cancelled 2 batches.\n")
    project.wait_for("told")
    assert [(each.id, each.state) for each in admin.pending_members("Doc 7")] == [("running", "cancelling")]
    assert rows(ctl("batches"))[1][2] == "being cancelled"
    project.open_gate()
    assert batch.wait(30).state == "cancelled"
    assert ctl("batches").stdout == "No batch is open.\n"
    ended = json.loads(ctl("batches", "--ended", "--json").stdout)
    assert [(each["id"], each["state"], each["then"]) for each in ended] == [
        ("Doc 7", "cancelled", "jobs.quick"), (inner.id, "cancelled", "jobs.quick"),
    ]  # fmt: skip
    again = ctl("batches", "Doc 7", "--cancel", "--json", status=1)
    assert json.loads(again.stdout) == {"done": 0, "skipped": {"already ended": 1}}


def test_a_chains_later_steps_are_listed_in_order_and_it_stays_a_chain(project, admin):
    jobs = project.define()
    chain = jobs.app.chain(*(jobs.quick.using(jid=f"step {n}").bind("x" * 4000) for n in range(450)))
    members = list(admin.pending_members(chain.id))
    assert [each.id for each in members] == [f"step {n}" for n in range(450)]
    assert [each.state for each in members] == ["queued"] + ["not_enqueued"] * 449
    assert (admin.cancel_batch(chain.id), admin.cancel_batch(chain.id)) == (True, False)
    assert (admin.batch(chain.id).kind, list(admin.pending_members(chain.id))) == ("chain", [])


def test_members_that_were_added_and_are_not_yet_out_are_listed_with_their_own_batch(project, admin):
    jobs = project.define("""
        @app.job
        def adds():
            calls = [noop.using(queue="idle", jid=str(n)).bind() for n in range(302)]
            current_job().batch.add(calls[:300], then=quick.bind())
            current_job().batch.add(calls[300:301])
            current_job().batch.add(calls[301:], then=quick.bind())
            gated()
    """)
    batch = jobs.app.batch([jobs.adds.bind()])
    master = project.start("--queues", "default")
    project.wait_for("start")
    (housekeeper,) = wait_for(lambda: master.children("housekeeper"))
    housekeeper.suspend()  # It would enqueue the rest.
    project.open_gate()
    inner = wait_for(lambda: list(admin.batches())[1:])[0]
    members = list(admin.pending_members(batch.id))
    assert [(each.state, each.name) for each in members] == [
        ("batch", None), ("not_enqueued", "jobs.noop"), ("not_enqueued", None),
    ]  # fmt: skip
    members = list(admin.pending_members(inner.id))
    assert [each.id for each in members] == [str(n) for n in range(300)]
    assert (members[0].state, members[-1].state) == ("queued", "not_enqueued")


def test_paging_misses_no_batch_while_others_end_or_share_a_time(project, admin, ctl, monkeypatch):
    monkeypatch.setattr(batch_listing, "STEP", 3)
    jobs = project.define()
    ids = [jobs.app.batch([jobs.noop.bind()], id=f"{n:02}").id for n in range(20)]
    project.redis.zadd("forkfetch:open-batches", dict.fromkeys(ids[:8], 1))  # As inner batches of one step do.
    assert [batch.id for batch in admin.batches()] == ids
    assert [batch.id for batch in admin.batches() if admin.cancel_batch(batch.id)] == ids
    assert [batch.id for batch in admin.batches(ended=True)] == ids[::-1]
    shown = ctl("batches", "--ended", "--limit", 4)
    assert len(rows(shown)) == 5 and "There are more" in shown.stderr


def test_large_members_are_read_only_as_they_are_asked_for(project, admin):
    jobs = project.define()
    calls = [jobs.quick.using(queue="big", delay=n % 2 * 600).bind("x" * 2**20) for n in range(4)]
    batch, chain = jobs.app.batch(calls), jobs.app.chain(*calls)
    members = [*admin.pending_members(batch.id), *admin.pending_members(chain.id)]
    assert [each.state for each in members] == ["queued", "scheduled"] * 2 + ["queued"] + ["not_enqueued"] * 3
    assert {each.queue for each in members} == {"big"}
    for each in (batch, chain):
        project.redis.config_resetstat()
        assert len(list(islice(admin.pending_members(each.id), 2))) == 2
        assert project.redis.info("stats")["total_net_output_bytes"] < 3 * 2**20


def test_cancel_stops_waiting_and_running_jobs(project, admin, ctl):
    jobs = project.define()
    running = jobs.gated.enqueue().jid
    project.start("--queues", "default")
    project.wait_for("start")
    waiting = [jobs.noop.using(queue="idle").enqueue().jid for _ in range(2)]
    ctl("cancel", *waiting, input="n\n", status=1)
    assert len(project.queued("idle")) == 2
    assert ctl("cancel", waiting[0], waiting[0]).stdout == "Cancelled 1 job.\n"

    some = ctl("cancel", *waiting, "--yes", "--json", status=1)
    assert json.loads(some.stdout) == {"done": 1, "skipped": {"not waiting or running": 1}}
    assert f"No waiting or running job has the jid {waiting[0]}." in some.stderr
    assert ctl("cancel", running).stdout == "Cancelled 1 job.\n"
    wait_for(lambda: not project.working(), "the job to stop")
    assert project.queued() == project.queued("idle") == project.values("done") == []


def test_bad_input_changes_nothing(project, ctl):
    jobs = project.define()
    batch = jobs.app.batch([jobs.noop.using(jid="a").bind()], id="b")
    for words, status, text in (
        (["cancel"], 2, "Missing argument"),
        (["cancel", "a", " ", "--yes"], 2, "printable characters"),
        (["batches", "--cancel"], 2, "Give the ids"),
        (["batches", "b", "--ended"], 2, "not both"),
        (["batches", "b", "\x1b[2J", "--cancel"], 2, "printable characters"),
        (["batches", "B"], 1, "No batch has the id B."),
        (["batches", "B", "--cancel"], 1, "No batch has the id B."),
    ):
        said = ctl(*words, status=status).stderr
        assert text in said and "\x1b" not in said, words
    assert batch.status().pending == 1


def test_the_doctor_names_each_key_of_workflows_that_has_the_wrong_type(project, admin, ctl):
    of_jobs = "records", "payloads", "tombstones", "cancelling", "finish-hooks"
    names = *of_jobs, "open-batches", "ended-batches", "batch-work"
    jid = project.push()
    for name in names:
        project.redis.rpush(f"forkfetch:{name}", "junk")
    named = [message.split()[2] for level, message in findings(admin, "keys") if level == "problem"]
    assert sorted(named) == sorted(f"{project.prefix}forkfetch:{name}" for name in names)
    assert admin.delete([admin.job(jid)]).done == 1
    project.redis.rpush("forkfetch:format", "junk")
    assert "forkfetch:format" in ctl("doctor", status=3).stderr  # No connection gets past that key.
