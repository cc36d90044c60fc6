"""A change happens once, to the jobs that were shown, and keeps the operator's place."""

import pytest
from playwright.sync_api import expect

from harness.waiting import wait_for
from tests.dashboard.launching import serve_dashboard
from tests.dashboard.using import expect_notice, follow, numbers_shown, press, rows
from tests.support.stock import fill_queue, payload, store


def send_twice(page, name):
    """As a slow double click does: the first request is answered, and the browser shows only the second's answer."""
    button = page.get_by_role("button", name=name, exact=True)
    button.evaluate("({form}) => fetch(form.action, {method: 'POST', body: new URLSearchParams(new FormData(form))})")
    return button


def test_a_double_click_retries_or_deletes_once_and_gives_the_true_count(project, page, url):
    project.define("@app.job(retries=0)\ndef failing(): quick(), 1 / 0").failing.enqueue()
    project.start()
    for runs, click in enumerate(("dblclick", "click"), 2):
        wait_for(lambda runs=runs: [job["retry_count"] for job in project.stored("dead")] == [runs - 2])
        page.goto(f"{url}/jobs/dead")
        follow(page, "jobs.failing")
        button = send_twice(page, "Retry now") if click == "click" else page.get_by_role("button", name="Retry now")
        getattr(button, click)()
        expect_notice(page, "Queued 1 job.")
    wait_for(lambda: [job["retry_count"] for job in project.stored("dead")] == [2])
    assert len(project.events("done")) == 3

    project.redis.zadd("dead", {payload("junk", n): n + 1 for n in range(995)})
    press(page, "Delete all")
    expect(page.locator("h1")).to_have_text("Are you sure?")
    send_twice(page, "Delete").dblclick()
    expect_notice(page, "Deleted 996 jobs.")

    page.goto(url)
    page.get_by_role("button", name="Pause").dblclick(delay=150)
    expect_notice(page, "Paused default")
    assert project.redis.smembers("forkfetch:paused") == {b"default"}


def test_all_matching_are_counted_and_shown_and_only_those_go(project, page, url):
    project.redis.zadd("dead", {payload("mail", n): n + 1 for n in range(117)} | {payload("other"): 500})
    page.goto(f"{url}/jobs/dead?name=mail")
    press(page, "Delete all matching")
    expect(page.locator(".dialog h2")).to_have_text("Delete 117 dead jobs with name “mail”?")
    expect(page.locator("#sample td a")).to_have_text(["mail"] * 5)
    expect(page.locator("#why-not-live")).to_contain_text("A question does not refresh")
    project.redis.zadd("dead", {payload("mail", n): n for n in range(1000, 1040)})
    press(page, "Delete")
    expect_notice(page, "Deleted 117 jobs.")
    assert [job["args"] for job in project.stored("dead")] == [[], *([n] for n in range(1000, 1040))]


def test_a_search_looks_where_a_person_reads_and_shows_what_matched(project, page, url):
    fixed = {"enqueued_at": 1}
    store(project.redis, "dead", "by jid", jid="a503", created_at=1700000503.5, **fixed)
    store(project.redis, "dead", "by error", jid="b", error_class="HTTPError", error_message="it said 503", **fixed)
    store(project.redis, "dead", "by meta", jid="c", meta={"status": 503}, **fixed)
    page.goto(f"{url}/jobs/dead?search=503")
    expect(page.locator(".match")).to_have_text(['In its meta: {"status":503}', "In its error: HTTPError: it said 503"])
    expect(page.locator("mark")).to_have_text(["503", "503"])
    press(page, "Retry all matching")
    press(page, "Retry")
    expect_notice(page, "Queued 2 jobs.")
    assert [job["class"] for job in project.stored("dead")] == ["by jid"]


@pytest.mark.parametrize("page, has_script", [(True, True), (False, False)], indirect=["page"])
def test_going_back_ticks_nothing_and_enter_on_a_tick_box_runs_nothing(project, page, has_script, url):
    for n in range(6):
        store(project.redis, "schedule", "later", n, at=5e9 + n)
    page.goto(f"{url}/jobs/scheduled")
    boxes, posts = page.locator("[name=job]"), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    boxes.nth(0).check()
    boxes.nth(0).press("Enter")
    boxes.nth(1).check()
    press(page, "Delete selected")
    press(page, "Delete")
    expect_notice(page, "Deleted 2 jobs.")
    assert posts == [f"{url}/jobs/scheduled/delete"] * 2
    if has_script:  # Without the script, the browser would offer to ask the question again.
        for _ in range(2):
            page.go_back()
            expect(boxes).to_have_count(4)
            assert page.locator(":checked").count() == 0
    boxes.nth(0).check()
    press(page, "Run selected now")
    page.wait_for_url(lambda _: len(posts) == 3)
    expect_notice(page, "Queued 1 job.")
    page.go_back()
    expect(boxes).to_have_count(3)
    assert page.locator(":checked").count() == 0 and [job["args"] for job in project.queued()] == [[2]]


def test_paging_through_a_draining_queue_skips_no_job(project, page, url):
    fill_queue(project.redis, [payload("job", n) for n in range(400)])
    page.goto(f"{url}/jobs/queued")
    for taken, first in ((30, 50), (45, 100), (120, 195)):
        project.redis.rpop("queue:default", taken)
        follow(page, "Next page")
        assert numbers_shown(page) == list(range(first, first + 50))


def test_a_change_keeps_the_page_the_filter_and_its_message(project, page, url):
    project.redis.zadd("dead", {payload(["shop.mail", "shop.mailer"][n % 2], n): 1000 - n for n in range(400)})
    page.goto(f"{url}/jobs/dead?name=MAIL")
    expect(page.locator("#similar-names a")).to_have_text(["shop.mail", "shop.mailer"])
    follow(page, "shop.mail")
    for _ in range(2):
        follow(page, "Next page")
    page.locator("[name=job]").first.check()
    press(page, "Retry selected")
    expect_notice(page, "Queued 1 job.")
    assert numbers_shown(page)[:2] == [202, 204]
    page.locator("td a").first.click()
    press(page, "Delete")
    press(page, "Delete")
    expect_notice(page, "Deleted 1 job.")
    assert numbers_shown(page)[:2] == [204, 206]
    for first in (100, 0):
        follow(page, "Previous page")
        assert numbers_shown(page)[:2] == [first, first + 2]
    expect(page.get_by_label("Job name")).to_have_value("shop.mail")
    expect(page.locator("#previous-page, .notice")).to_have_count(0)


def test_a_long_search_goes_on_by_itself_and_keeps_its_message(project, page):
    (project.folder / "sitecustomize.py").write_text("from forkfetch.admin import paging\npaging.LONGEST_SEARCH = 0")
    url = serve_dashboard(project, PYTHONPATH=str(project.folder))
    fill_queue(
        project.redis, [*(payload("hay") for _ in range(120)), payload("needle"), *(payload("hay") for _ in range(120))]
    )
    page.goto(f"{url}/jobs/queued?search=needle", wait_until="commit")
    expect(page.locator("td a")).to_have_text("needle")
    assert "at=" in page.url
    page.locator("[name=job]").check()
    press(page, "Delete selected")
    press(page, "Delete")
    expect(page.locator("#jobs")).to_contain_text("No queued job matches.")
    expect_notice(page, "Deleted 1 job.")
    expect(page.locator("#why-not-live")).to_contain_text("This search ended at")


def test_a_group_of_failures_is_counted_and_retried_or_deleted_whole(project, page, url):
    for name, error, count in (("mail", "OSError", 60), ("mail", "KeyError", 3), ("mailer", "OSError", 2)):
        for n in range(count):
            store(project.redis, "retry", name, error_class=error, error_message=f"try {n}", failed_at=1.7e9 + n)
    page.goto(f"{url}/jobs/retrying")
    follow(page, "By error")
    expect(rows(page).locator("[data-label=Jobs]")).to_have_text(["60", "3", "2"])
    expect(rows(page).first).to_contain_text("try 59")
    seen = rows(page).first.locator("[data-label$=seen] span").evaluate_all("all => all.map(each => each.title)")
    assert seen == ["2023-11-14 22:13:20 UTC", "2023-11-14 22:14:19 UTC"]
    for verb, count, done in (("Retry", 60, "Queued"), ("Delete", 3, "Deleted")):
        rows(page).first.get_by_role("button", name=verb).click()
        expect(page.locator(".dialog h2")).to_contain_text(f"{verb} {count} retrying jobs with name “mail” and error")
        press(page, verb)
        expect_notice(page, f"{done} {count} jobs.")
    follow(page, "mailer")
    expect(rows(page)).to_have_count(2)
    assert len(project.queued()) == 60


def test_the_groups_of_very_many_jobs_say_what_they_leave_out(project, page, url):
    project.redis.zadd("dead", {payload("old" if n < 500 else "new"): n + 1 for n in range(10_500)})
    page.goto(f"{url}/groups/dead")
    expect(page.locator("#groups header")).to_contain_text("of the latest 10,000 of 10,500")
    follow(page, "Count them all")
    expect(rows(page).locator("[data-label=Jobs]")).to_have_text(["10,000", "500"])
    expect(page.locator("#pulse")).to_have_text("Not live")
