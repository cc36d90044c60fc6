"""Finding jobs by jid: records, letter case, and the entries that cancelled jobs leave behind."""

import html
import json

import pytest

from forkfetch.admin import Changes
from forkfetch.admin.web import dashboard
from harness.fleet import COMMAND
from tests.support.stock import fill_queue, payload, store
from tests.support.visitor import PAGES, Visitor, job_links, values

SOURCE = """
@app.job(result_ttl=60)
def kept(value=None):
    pass

@app.job(retries=0)
def dies():
    raise ValueError("no good")

@app.job(backoff=lambda *_: 600)
def fails():
    raise ValueError("not yet")

limited = app.job(name="limited", limits=[Rate(1, per=600)])(lambda: None)
"""
ODD_JIDS = ["7:a/b?c=d&e#f+g %41", '<b>"it\'s"</b> \\n  {{7*7}}', "İK ünï 😀", "raw-1", "-x" * 100]


def pages_read(project):
    stats = project.redis.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("lrange", "zscan"))


def deep_in_a_queue(jobs, job, *args):
    jobs.noop.enqueue_many([()] * 600)
    handle = job.enqueue(*args)
    jobs.noop.enqueue_many([()] * 600)
    return handle


def test_a_tracked_job_in_any_state_is_found_and_changed_without_a_search(project, admin, ctl):
    jobs = project.define(SOURCE)
    jobs.limited.enqueue()
    named = {
        "dead": jobs.dies, "retrying": jobs.fails, "waiting": jobs.limited, "scheduled": jobs.noop.using(delay=600),
        "running": jobs.gated,
    }  # fmt: skip
    for state, job in named.items():
        job.using(jid=state).enqueue()
    master = project.start()
    project.wait_for("start")
    master.kill_tree()  # Its own reads would be counted.
    deep = deep_in_a_queue(jobs, jobs.kept).jid
    searched = {job.jid: (job.state, job.queue, job.at, job.raw) for job in admin.jobs() if job.jid in [*named, deep]}
    before = pages_read(project)
    found = admin.jobs(jids=[*named, deep.upper(), deep])
    assert {job.jid: (job.state, job.queue, job.at, job.raw) for job in found} == searched and len(found) == 6
    assert [admin.job(state).state for state in named] == list(named)
    assert admin.jobs("dead", jids=[deep]) == admin.jobs(jids=[deep], queue="other") == []
    assert "no good" in ctl("jobs", "dead").stdout
    assert ctl("retry", "dead", "retrying", "--yes").stdout == "Queued 2 jobs.\n"
    assert ctl("delete", "waiting", "scheduled", "--yes").stdout == "Deleted 2 jobs.\n"
    assert "already running" in ctl("delete", "running", status=1).stdout
    assert pages_read(project) == before
    assert ctl("delete", deep).stdout == "Deleted 1 job.\n"
    assert [job["jid"] for job in project.queued()[1200:]] == ["dead", "retrying"]


@pytest.mark.parametrize("behind", [0, 1200])
def test_a_job_that_another_program_has_moved_is_searched_for(project, admin, behind):
    jobs = project.define(SOURCE)
    moved, finished = jobs.kept.enqueue().jid, jobs.kept.enqueue().jid
    text, _ = project.redis.rpop("queue:default", 2)
    project.redis.zadd("retry", {json.dumps(json.loads(text) | {"retry_count": 0}): 2e9})
    jobs.noop.enqueue_many([()] * behind)
    assert (admin.job(moved).state, admin.job(moved).failures, admin.job(finished)) == ("retrying", 1, None)
    assert admin.delete(admin.jobs(jids=[moved])) == Changes(1, {})


def test_a_callers_jid_is_never_taken_for_one_in_another_case(project, admin, ctl):
    jobs = project.define(SOURCE + "only = app.job(name='only', unique=Unique())(lambda n: None)")
    hexadecimal = "abcdef" * 4
    for number, jid in enumerate(["A", "a", hexadecimal, hexadecimal.upper()]):
        jobs.only.using(jid=jid).enqueue(number)
    assert [lock["jid"] for lock in json.loads(ctl("locks", "A", "--json").stdout)] == ["A"]
    assert [lock["jid"] for lock in json.loads(ctl("locks", hexadecimal.upper(), "--json").stdout)] == [
        hexadecimal.upper()
    ]
    for jid in ("a", hexadecimal.upper()):
        assert ctl("delete", jid).stdout == "Deleted 1 job.\n"
        for command in ("jobs", "delete", "cancel"):
            ctl(command, jid, status=1)
    assert "No job has the jid a." in ctl("jobs", "A", "a", status=1).stderr
    assert [job["jid"] for job in project.queued()] == ["A", hexadecimal]


def test_any_other_jid_is_found_in_any_case_unless_one_matches_exactly(project, admin, ctl):
    jobs = project.define(SOURCE)
    for jid in ("Ruby", "ruby", "Other"):
        store(project.redis, "dead", jid=jid)
    assert [[job.jid for job in admin.jobs(jids=[jid])] for jid in ("ruby", "Ruby", "OTHER")] == [
        ["ruby"], ["Ruby"], ["Other"],
    ]  # fmt: skip
    for job in (jobs.noop, jobs.kept):
        for command in ("delete", "cancel"):
            ctl(command, job.enqueue().jid.upper())
    assert project.queued() == []


def test_what_a_cancelled_job_leaves_in_a_queue_is_neither_shown_nor_counted(project, server, admin, ctl):
    jobs = project.define(SOURCE)
    handles = [deep_in_a_queue(jobs, jobs.kept, "doomed"), deep_in_a_queue(jobs, jobs.quick.using(jid="a"), "doomed")]
    read_before = admin.jobs(search="doomed")
    assert [handle.cancel() for handle in handles] == [True, True]
    jobs.quick.using(jid="a").enqueue("again")
    assert project.redis.llen("queue:default") == 2403
    assert admin.jobs(search="doomed") == admin.page("queued", search="doomed").jobs == []
    assert len(admin.jobs()) == len(json.loads(ctl("jobs", "--limit", 0, "--json").stdout)) == 2401
    assert (admin.job(handles[0].jid), admin.job("a").args) == (None, ["again"])
    visitor = Visitor(dashboard(server.url))
    page = visitor.get("/jobs/queued?offset=590")
    assert len(values(page, "job")) == 50 and "doomed" not in page.text
    ended = visitor.get("/job", params={"jid": handles[0].jid, "state": "queued", "offset": 600})
    assert "it was cancelled" in ended.text and "doomed" not in ended.text
    assert admin.delete(read_before[:1]) == Changes(0, {"no longer there": 1})
    assert ctl("delete", "--state", "queued", "--all", "--yes").stdout == "Deleted 2,401 jobs.\n"
    assert project.queued() == project.redis.keys("forkfetch:tombstones") == []


def test_a_payload_with_a_tombstone_on_an_orphaned_list_is_dropped_and_not_requeued(project, admin):
    jobs = project.define()
    handle = jobs.quick.using(jid="a").enqueue()
    project.redis.lmove("queue:default", "forkfetch:working:gone:1:x:0.1:default")
    assert handle.cancel()
    assert admin.requeue_orphans() == 0
    assert project.queued() == project.working() == []


def test_the_dashboard_opens_and_changes_members_hook_jobs_and_jobs_with_odd_jids(project, server, admin):
    jobs = project.define("app.on_finish(lambda job, outcome: None)")
    batch = jobs.app.batch([jobs.noop.using(jid=jid, delay=600).bind() for jid in ODD_JIDS], id="<i>x</i>")
    visitor = Visitor(dashboard(server.url))
    listed = visitor.get("/jobs/scheduled")
    for jid, link in zip(ODD_JIDS, job_links(listed), strict=True):
        assert [job.jid for job in admin.jobs(jids=[jid], search="noop")] == [jid]
        for shown in (visitor.get("/job", params={"jid": jid}), visitor.get(link)):
            assert f'<span class="code">{jid}</span>' in html.unescape(shown.text)
            assert "<b>" not in shown.text and "<i>" not in shown.text
        assert "Queued 1 job." in visitor.press(shown, "/jobs/scheduled/retry").text
    tickets = values(visitor.get("/jobs/queued"), "job")
    assert "Deleted 5 jobs." in visitor.confirm("/jobs/queued/delete", job=tickets).text
    assert batch.status().failed == 5

    assert [visitor.get(path).status_code for path in PAGES] == [200] * len(PAGES)
    hook_jobs = visitor.get("/jobs/queued", params={"name": "forkfetch.on_finish"})
    assert len(values(hook_jobs, "job")) == 5 and "<b>" not in hook_jobs.text
    shown = visitor.get(job_links(hook_jobs)[0])
    assert "cancelled" in shown.text
    assert admin.jobs(jids=ODD_JIDS) == []  # A hook job names its job, and is not taken for it.
    assert "Deleted 0 jobs. Skipped 5" in visitor.confirm("/jobs/queued/delete", all=1).text
    assert "Deleted 5 jobs." in visitor.confirm("/jobs/queued/delete", all=1, name="forkfetch.on_finish").text
    assert project.queued() == []


def test_odd_jids_are_found_by_a_search_too(project, admin):
    fill_queue(project.redis, [payload(jid=jid) for jid in ODD_JIDS])
    assert [admin.job(jid).jid for jid in ODD_JIDS] == ODD_JIDS
    assert admin.job("\udcff") is admin.job("") is None


def test_deleting_all_spares_the_hook_jobs_unless_they_are_asked_for(project, admin):
    jobs = project.define("app.on_finish(lambda job, outcome: note('finish', outcome))")
    jobs.noop.enqueue_many([()] * 3)

    def delete(*options):
        return project.run(COMMAND.with_name("forkfetchctl"), "delete", "--state", "queued", "--yes", *options)

    assert delete("--all").returncode == 0
    again = delete("--all")
    assert "Deleted 0 jobs. Skipped 3: on_finish has yet to hear" in again.stdout and again.returncode == 1
    assert admin.delete(admin.jobs()).done == 0
    assert admin.delete(admin.jobs()[:1], hook_jobs=True).done == 1
    project.burst()
    assert project.values("finish") == ["cancelled"] * 2
    jobs.noop.enqueue().cancel()
    assert "Deleted 1 job" in delete("--name", "forkfetch.on_finish").stdout
