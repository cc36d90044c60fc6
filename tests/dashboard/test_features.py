"""The pages of the history, and of batches, running jobs, queues and results."""

import re
import time

from playwright.sync_api import expect

from forkfetch.admin import Admin
from harness import past
from harness.waiting import wait_for
from tests.dashboard.using import expect_notice, fact, follow, numbers_shown, press, rows


def test_the_history_leads_from_a_month_to_the_minute_and_the_job_that_failed(project, page, url):
    night = (time.time() - 9 * 3600) // 600 * 600 + 30
    with Admin(project.url) as admin:
        earlier = admin._pool.use(past.Past)
        earlier.add(time.time() - night, {"mail": past.runs({2: 500}, retried=480)}, {"outbox": (9000, 720)})
        earlier.add(60, {"report": past.runs({600: 5}), **{f"small {n}": past.runs({0.01: 1}) for n in range(60)}}, {})
        earlier.add(20 * 86400, {"old": past.runs({1: 900}, dead=900)}, {})
    names = page.locator("#names td a")
    page.goto(f"{url}/history?period=30d")
    expect(names.first).to_have_text("old")
    follow(page, "24 hours")
    expect(names.first).to_have_text("mail")
    follow(page, "Most time")
    expect(names.first).to_have_text("report")
    follow(page, "Next page")
    expect(names).to_have_count(12)

    page.locator("#chart-failures a", has_text="failures 480").click()
    expect(page.locator("#chart-failures h2")).to_have_text("Failures per minute")
    moment = time.strftime("%b %d, %H:%M UTC", time.gmtime(night))
    expect(page.locator("#chart-failures .legend b")).to_have_text(f"peak 480 at {moment}")
    expect(page.locator("#chart-wait .legend b")).to_have_text(f"peak 12 min at {moment}")
    expect(names).to_have_text(["mail"])
    follow(page, "mail")
    for label, value in {"Succeeded": "20", "Retried": "480", "p95": "2.0 s", "Time spent": "16 min 40 s"}.items():
        expect(fact(page, label)).to_have_text(value)
    assert page.locator("#chart-time path.plain").bounding_box()["height"] > 50
    follow(page, "Later")
    expect(fact(page, "Retried")).to_have_text("0")

    page.goto(f"{url}/history")
    follow(page, "As lists")
    page.locator("#chart-failures").get_by_role("link").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#chart-failures li")).to_have_text([f"{moment}: failures 480"])


def test_a_batch_shows_its_progress_and_its_stuck_members_and_is_cancelled(project, page, url):
    jobs = project.define("""
        @app.job(backoff=lambda *_: 600)
        def failing(): 1 / 0
    """)
    members = [jobs.noop.bind(), jobs.noop.bind(), jobs.failing.using(retries=0).bind(), jobs.failing.bind()]
    batch = jobs.app.batch([*members, jobs.noop.using(queue="unserved").bind(), jobs.gated.bind()], id="import 7")
    page.goto(f"{url}/batches")
    expect(rows(page)).to_contain_text("0 of 6 ended")
    project.start("--queues", "default")
    expect(rows(page)).to_contain_text("3 of 6 ended")
    follow(page, "import 7")
    expect(page.locator(".stuck")).to_contain_text(["waits for another try", "no master serves its queue"])
    expect(page.locator("#members .badge")).to_have_text(["retrying", "queued", "running"])
    follow(page, "See any that died")
    follow(page, "jobs.failing")
    follow(page, "import 7")
    press(page, "Cancel")
    expect(page.locator(".dialog h2")).to_have_text("Cancel the batch import 7, with 3 pending members?")
    press(page, "Cancel the batch")
    expect_notice(page, "Cancelled import 7.")
    expect(fact(page, "Pending")).to_have_text("0")
    page.goto(f"{url}/batches")
    follow(page, "Ended")
    expect(rows(page).locator(".badge")).to_have_text(batch.status().state)


def test_a_running_job_shows_its_checkpoint_and_is_cancelled_and_a_finished_one_its_result(project, page, url):
    jobs = project.define("""
        @app.job(result_ttl=600)
        def export(gate):
            current_job().checkpoint({"page": 7})
            current_job().progress(7, 20)
            gated(gate=gate)
            return {"rows": 1250}
    """)
    finishing, doomed = jobs.export.enqueue("open"), jobs.export.enqueue("never")
    project.start(workers=2)
    project.wait_for("start", 2)
    page.goto(f"{url}/running")
    rows(page).filter(has_text="never").get_by_role("link").click()
    expect(page.locator(".checkpoint pre")).to_have_text('{"page":7}')
    expect(fact(page, "Progress")).to_contain_text("7 of 20")
    press(page, "Cancel")
    press(page, "Cancel the job")
    expect_notice(page, f"Cancelled {doomed.jid}.")
    wait_for(lambda: doomed.status() == "cancelled")
    page.get_by_label("Find a job").fill(finishing.jid)
    page.keyboard.press("Enter")
    expect(page.locator("main .badge")).to_have_text("running")
    project.open_gate()
    expect(page.locator(".result pre")).to_have_text('{"rows":1250}')
    expect(page.locator("main .badge")).to_have_text("succeeded")


def test_thousands_of_running_jobs_are_counted_and_paged(project, page, url):
    jobs = project.define("@app.job\nasync def waits(n): await asyncio.sleep(600)")
    jobs.waits.enqueue_many((n,) for n in range(2500))
    project.start("--coroutines", 2500, ttl=10)
    page.goto(f"{url}/running")
    expect(page.locator("#runs header")).to_contain_text(re.compile(r"1.50 of 2,500\.\s+A master .* 1,500 are not"))
    first = numbers_shown(page)
    follow(page, "Next page")
    assert len({*first, *numbers_shown(page)}) == 100
    follow(page, "List or search all that workers hold")
    expect(page.locator("#jobs header")).to_contain_text("50 of 2,500")
    page.get_by_label("Search", exact=True).fill("2499")
    press(page, "Search")
    follow(page, "jobs.waits")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()


def test_a_queue_shows_its_largest_keys_and_its_priorities_which_lead_to_their_jobs(project, page, url):
    jobs = project.define("@app.job(fair_by='tenant')\ndef fair(n, tenant): pass")
    jobs.fair.enqueue_many((n, "acme" if n < 40 else f"tenant {n}") for n in range(70))
    jobs.fair.using(priority=5).enqueue_many([(100, "acme"), (101, "tenant 69")])
    jobs.noop.enqueue()
    page.goto(url)
    follow(page, "default")
    expect(page.locator("#keys header")).to_contain_text("20 of 31")
    assert page.locator("#keys [data-label=Depth]").all_inner_texts()[:3] == ["41", "2", "1"]
    expect(page.locator("#priorities [data-label=Depth]")).to_have_text(["2", "71"])
    for link, numbers in (("Priority 5", [100, 101]), ("tenant 69", [101, 69])):
        follow(page, link)
        assert numbers_shown(page) == numbers
        page.go_back()
    follow(page, "acme")
    press(page, "Delete all matching")
    press(page, "Delete")
    expect_notice(page, "Deleted 41 jobs.")
