"""Every page is live or says why not, and a refresh takes nothing from its reader."""

import signal
import time

from playwright.sync_api import expect

from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.dashboard.using import expect_live, expect_notice, follow, press, rows
from tests.support.state import schedule_in_code
from tests.support.stock import payload


def tabs(page, url, *paths):
    opened = [page.context.new_page() for _ in paths]
    for tab, path in zip(opened, paths, strict=True):
        tab.goto(url + path)
    return opened


def test_a_killed_masters_jobs_show_as_waiting_for_recovery(project, page, url):
    jobs = project.define()
    jobs.gated.enqueue_many([(1,), (2,)])
    master = project.start(workers=2)
    project.wait_for("start", 2)
    page.goto(url)
    expect(page.locator("#tile-running strong")).to_have_text("2")
    master.kill_tree()
    expect(page.locator("#tile-recovery strong")).to_have_text("2")
    expect(page.locator("#tile-running")).to_have_text("Running0on 0 workers")
    expect(page.locator("#masters")).to_contain_text("2 jobs waiting for recovery")
    wait_for(lambda: not project.redis.keys("*:work"), "the heartbeat to lapse")
    page.locator("#tile-recovery").click()
    expect(rows(page)).to_contain_text(["waiting for recovery"] * 2)
    expect(page.locator("#count-recovering")).to_have_text("2")
    project.start(workers=2)
    expect(page.locator("#jobs")).to_contain_text("No recovering jobs.")


def test_open_pages_say_that_redis_is_down_and_recover(project, server, page, url):
    overview, doctor = tabs(page, url, "/", "/doctor")
    expect(doctor.locator(".badge.ok").first).to_be_visible()
    server.kill()
    page.goto(f"{url}/jobs/dead")
    expect(page.locator("h1")).to_have_text("Trouble with Redis")
    for tab in (overview, doctor, page):
        expect(tab.locator("#pulse")).to_have_text("Redis is down")
    expect(overview.locator("#why-not-live")).to_contain_text("What you see is from")
    expect(doctor.locator(".badge")).to_have_text(["problem"])
    server.start()
    for tab in (overview, doctor, page):
        expect_live(tab)
        expect(tab.locator("#why-not-live")).to_be_hidden()
    expect(page.locator("h1")).to_have_text("Dead")
    expect(doctor.locator(".badge.ok").first).to_be_visible()


def test_a_dashboard_that_hangs_or_has_gone_is_not_called_live(project, page, url):
    page.goto(url)
    (process,) = project.masters
    process.signal(signal.SIGSTOP)
    expect(page.locator("#pulse")).to_have_text("Waiting")
    process.kill_tree()
    expect(page.locator("#pulse")).to_have_text("Offline")


def test_locks_limits_cron_and_doctor_refresh(project, page, url):
    jobs = project.define("""
        @app.job(unique=Unique(), limits=[Concurrency(1, name="printer")])
        def narrow(n): gated()

        @app.cron("0 3 1 1 *")
        def yearly(): pass
    """)
    opened = tabs(page, url, "/locks", "/limits", "/cron", "/doctor")
    jobs.narrow.enqueue_many([(1,), (2,)])
    project.start(workers=2)
    for tab, text in zip(opened, ("jobs.narrow", "printer", "jobs.yearly", "1 master, none silent"), strict=True):
        expect(tab.locator("table")).to_contain_text(text)


def test_a_refresh_keeps_focus_selection_ticks_typing_and_scroll(project, page, url):
    texts = [payload(f"job {n}", n) for n in range(60)]
    project.redis.zadd("schedule", {text: 5e9 + n for n, text in enumerate(texts)})
    page.goto(f"{url}/jobs/scheduled")
    page.get_by_label("Queue", exact=True).fill("half typed")
    rows(page).nth(48).get_by_role("checkbox").check()
    rows(page).nth(21).get_by_role("link").focus()
    rows(page).nth(20).get_by_role("link").evaluate("link => getSelection().selectAllChildren(link)")
    rows(page).nth(21).get_by_role("link").focus()
    state = """[
        document.activeElement.text, `${getSelection()}`, Math.round(document.activeElement.getClientRects()[0].y),
    ]"""
    before = page.evaluate(state)
    assert before[:2] == ["job 21", "job 20"] and page.evaluate("scrollY") > 0

    project.redis.zadd("schedule", {payload(f"new {n}"): 4e9 + n for n in range(3)} | {texts[30]: 5e9 + 25.5})
    expect(rows(page).first).to_contain_text("new 0")
    assert page.evaluate(state) == before
    names = [*range(26), 30, *range(26, 30), *range(31, 47), 48]
    assert page.locator("td a").all_inner_texts()[3:] == [f"job {n}" for n in names]

    project.redis.zrem("schedule", texts[20], texts[21])
    expect(page.locator("[data-gone] td a")).to_have_text(["job 20", "job 21"])
    assert page.evaluate(state) == before

    project.redis.zadd("schedule", {payload(f"flood {n}"): 3e9 + n for n in range(60)})
    expect(rows(page).first).to_contain_text("flood 0")
    assert page.evaluate(state) == before
    expect(page.get_by_label("Queue", exact=True)).to_have_value("half typed")
    press(page, "Run selected now")
    expect_notice(page, "Queued 1 job.")
    assert [job["args"] for job in project.queued()] == [[48]]


def test_only_current_schedules_show_with_the_overdue_and_the_never_run_marked(project, page, url):
    source = "@app.cron({!r})\ndef nightly(): quick()"
    with Admin(project.url) as admin:
        for expression in ("0 3 1 1 *", "0 4 1 1 *"):
            jobs = project.define(source.format(expression))
            master = project.start()
            wait_for(lambda now=expression: [each.cron for each in admin.schedules()] == [now])
            assert master.stop() == 0
    jobs.app.schedule("sync", jobs.quick.bind("synced"), every=3600)
    page.goto(f"{url}/cron")
    expect(rows(page).locator(".tag")).to_have_text(["0 4 1 1 * (UTC)", "every 3,600 s"])
    expect(page.locator(".badge")).to_have_text(["never run"] * 2)
    project.redis.hset(schedule_in_code("jobs.nightly", "0 4 1 1 *"), "last", int(time.time()) - 400 * 86400)
    expect(page.locator(".badge")).to_have_text(["overdue", "never run"])

    rows(page).last.get_by_role("button", name="Run now").click()
    expect(page.locator(".dialog h2")).to_have_text("Run sync now?")
    press(page, "Run now")
    expect_notice(page, "Enqueued sync, with the jid")
    page.reload()
    assert [job["args"] for job in project.queued()] == [["synced"]]


def test_lapsed_locks_are_in_no_count_or_row_and_a_lock_is_found_by_its_arguments(project, page, url):
    jobs = project.define("""
        @app.job(unique=Unique(type="until_expired", ttl=0.05))
        def brief(n): pass

        @app.job(unique=Unique(type="until_expired", ttl=600))
        def charge(*, order): pass
    """)
    for n in range(70):
        jobs.brief.enqueue(n), jobs.charge.enqueue(order=70000 + n)
    project.burst("--reaper", "none")
    wait_for(lambda: len(project.redis.keys("forkfetch:unique:*")) == 70)
    page.goto(f"{url}/locks")
    expect(page.locator("#count-locks")).to_have_text("70")
    shown = page.locator("td.main small").all_inner_texts()
    follow(page, "Next page")
    page.wait_for_load_state()
    shown += page.locator("td.main small").all_inner_texts()
    assert sorted(shown) == [f"order={70000 + n}" for n in range(70)]
    page.get_by_label("Search", exact=True).fill(" 70042 ")
    press(page, "Search")
    follow(page, "jobs.charge")
    expect(page.locator("#ending")).to_contain_text("Redis no longer has this job")
    press(page, "Release its lock")
    expect(page.locator(".dialog h2")).to_have_text("Release the lock of jobs.charge(order=70042)?")
    press(page, "Release")
    expect(page.locator("#count-locks")).to_have_text("69")
