"""A change from the dashboard happens once, and says what it did, whatever becomes of Redis or the request."""

import threading

import pytest
from click.testing import CliRunner

from forkfetch.admin.cli import main
from forkfetch.admin.web import dashboard, once
from harness.proxy import Proxy
from harness.waiting import wait_for
from tests.support.stock import payload, store
from tests.support.visitor import Visitor, job_links, notice, values


def visit(url):
    visitor = Visitor(dashboard(url))
    visitor.get()
    return visitor


def bury(project, count):
    """The step of 200 that has the job 500 is the third."""
    project.redis.zadd("dead", {payload("job", f"number {n}."): 1000 + n for n in range(count)})


def test_a_form_that_is_sent_to_several_processes_at_once_changes_once_and_tells_each_the_count(project, server):
    bury(project, 996)
    visitors, answers = [visit(server.url) for _ in range(4)], []
    question = visitors[0].post("/jobs/dead/retry", all=1)
    threads = [threading.Thread(target=lambda each=each: answers.append(each.agree(question))) for each in visitors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for answer in answers:
        wait_for(lambda answer=answer: notice(visitors[0].get(answer.url)) == "Queued 996 jobs.")
    assert len(answers) == 4 and len(project.queued()) == 996
    assert all(0 < project.redis.ttl(key) <= 3600 for key in project.redis.keys("forkfetch:change:*"))


def test_a_page_from_before_a_job_ran_again_does_not_change_it(project, server):
    project.define("@app.job(retries=0)\ndef failing(): 1 / 0").failing.enqueue()
    project.start()
    project.wait_for_stored("dead")
    visitor = visit(server.url)
    first, second = (visitor.get(job_links(visitor.get("/jobs/dead"))[0]) for _ in range(2))
    assert notice(visitor.press(first, "/jobs/dead/retry")) == "Queued 1 job."
    wait_for(lambda: [job["retry_count"] for job in project.stored("dead")] == [1])
    assert notice(visitor.press(first, "/jobs/dead/retry")) == "Queued 1 job."
    assert notice(visitor.press(second, "/jobs/dead/retry")) == "Queued 0 jobs. Skipped 1: no longer there."
    assert [job["retry_count"] for job in project.stored("dead")] == [1]


def test_a_question_that_redis_has_forgotten_changes_nothing(project, server):
    bury(project, 3)
    visitor = visit(server.url)
    question = visitor.post("/jobs/dead/delete", all=1)
    project.redis.delete(*project.redis.keys("forkfetch:change:*"))
    assert notice(visitor.agree(question)).startswith("Nothing was changed")
    assert project.redis.zcard("dead") == 3


def test_a_full_redis_can_be_emptied(project, server):
    bury(project, 3)
    project.redis.config_set("maxmemory", 1)
    assert notice(visit(server.url).confirm("/jobs/dead/delete", all=1)) == "Deleted 3 jobs."
    assert "Redis is full" in visit(server.url).get("/history").text


def test_a_form_leads_back_only_into_the_dashboard(server):
    visitor = visit(server.url)
    for back in ("//example.invalid", "/\\example.invalid", "http://example.invalid", "/../x"):
        assert visitor.post("/queues/pause", queue="a", back=back).history[0].headers["location"].startswith("/?done=")


@pytest.mark.single_server
@pytest.mark.parametrize("mishap, changed", [("lost reply", 600), ("late request", 400)])
def test_redis_failing_half_way_leaves_a_true_message_which_outlasts_the_outage(project, server, mishap, changed):
    bury(project, 1000)
    with Proxy(server.port) as proxy:
        visitor = visit(f"{proxy.url}?socket_timeout=0.5")
        question = visitor.post("/jobs/dead/retry", all=1)
        trap = proxy.set_trap(mishap, b'"moves"', b"number 500.")
        answer = visitor.agree(question)
        assert trap.sprung.is_set()
        said = wait_for(lambda: "failed" in (said := notice(visitor.get(answer.url))) and said)
        assert said.startswith("Queued 400 of 1,000 jobs, and then Redis failed. Up to 200 more may have been.")
        assert (len(project.queued()), project.redis.zcard("dead")) == (changed, 1000 - changed)
        assert notice(visitor.agree(question)) == said and len(project.queued()) == changed


@pytest.mark.single_server
def test_a_message_that_redis_cannot_take_is_shown_at_once_and_stored_later(project, server, monkeypatch):
    monkeypatch.setattr(once, "_LONGEST_WAIT", 30)
    bury(project, 1000)
    with Proxy(server.port) as proxy:
        visitor = visit(proxy.url)
        question = visitor.post("/jobs/dead/retry", all=1)
        trap = proxy.set_trap("late request", b'"moves"', b"number 500.")
        threading.Thread(target=lambda: (trap.sprung.wait(), server.kill(), trap.release())).start()
        answer = visitor.agree(question)
        assert answer.status_code == 503 and "Queued 400 of 1,000 jobs" in answer.text
        server.start()
        poll = answer.text.partition('data-poll="')[2].partition('"')[0]
        wait_for(lambda: "Queued 400 of 1,000 jobs" in visitor.get(poll).text)


@pytest.mark.single_server
def test_a_long_change_shows_its_progress_and_says_so_if_that_stops(project, server, monkeypatch):
    monkeypatch.setattr(once, "_REPORT_EVERY", 0)
    monkeypatch.setattr(once, "_LONGEST_WAIT", 0)
    bury(project, 1000)
    with Proxy(server.port) as proxy:
        visitor = visit(proxy.url)
        trap = proxy.set_trap("late request", b'"moves"', b"number 500.")
        url = visitor.confirm("/jobs/dead/retry", all=1).url
        assert trap.sprung.wait(30)
        assert notice(visitor.get(url)) == "Queueing 1,000 jobs: 400 so far."
        monkeypatch.setattr(once, "_SILENT_AFTER", 0)
        assert "may have stopped" in notice(visitor.get(url))
        trap.release()
        wait_for(lambda: notice(visitor.get(url)) == "Queued 1,000 jobs.")


@pytest.mark.single_server
def test_the_command_also_says_how_far_it_came(project, server):
    bury(project, 1000)
    with Proxy(server.port) as proxy:
        proxy.set_trap("lost reply", b'"moves"', b"number 500.")
        result = CliRunner().invoke(main, ["--redis-url", proxy.url, "retry", "--state", "dead", "--all", "--yes"])
    assert result.exit_code == 3 and "when 400 had been changed, and perhaps up to 200 more" in result.stderr


def test_ticked_jobs_are_found_however_many_were_put_in_front_of_them(project, server):
    project.push("ticked")
    visitor = visit(server.url)
    tickets = values(visitor.get("/jobs/queued"), "job")
    project.redis.rpush("queue:default", *(payload("given back") for _ in range(3000)))
    store(project.redis, "dead", "ticked")
    assert notice(visitor.confirm("/jobs/queued/delete", job=tickets)) == "Deleted 1 job."
    assert {job["class"] for job in project.queued()} == {"given back"}


@pytest.mark.single_server
def test_a_change_whose_claim_reaches_redis_late_is_not_left_starting(project, server):
    bury(project, 3)
    with Proxy(server.port) as proxy:
        visitor = visit(f"{proxy.url}?socket_timeout=0.3")
        question = visitor.post("/jobs/dead/delete", all=1)
        trap = proxy.set_trap("late reply", b'"claims"')
        assert "This request changed nothing" in visitor.agree(question).text
        trap.release()
        assert notice(visitor.agree(question)).startswith("Nothing was changed, as Redis did not answer")
        assert project.redis.zcard("dead") == 3


def test_a_question_does_not_reach_what_has_since_taken_its_name(project, server):
    jobs, visitor = project.define(), visit(server.url)

    def begin(gate):
        jobs.gated.using(jid="reused").enqueue(gate=gate)
        jobs.app.schedule("report", jobs.quick.bind(gate), every=86400)

    begin("first")
    project.start()
    project.wait_for("start")
    cancel, run = visitor.post("/job/cancel", jid="reused"), visitor.post("/cron/run", name="report")
    assert "first" in cancel.text and "first" in run.text
    project.open_gate("first")
    wait_for(lambda: project.events("done") and not project.working())
    begin("second")
    project.wait_for("start", 2)
    assert notice(visitor.agree(cancel)) == "reused had ended already."
    assert notice(visitor.agree(run)) == "report was not enqueued: it has been changed or removed."
    assert project.queued() == [] and "being cancelled" not in visitor.get("/job?jid=reused").text


def test_a_job_shows_as_being_cancelled_until_it_stops(project, server):
    jid, visitor = project.define().gated.enqueue().jid, visit(server.url)
    project.start("--threads", 2)
    wait_for(lambda: jid in visitor.get("/running").text)
    assert notice(visitor.confirm("/job/cancel", jid=jid)).startswith("Cancelled")
    for path in ("/running", "/jobs/running", f"/job?jid={jid}"):
        assert ">being cancelled<" in visitor.get(path).text
