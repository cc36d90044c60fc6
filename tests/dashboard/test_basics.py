"""The dashboard in Chromium. Each page's screenshot is left in the test's temporary folder."""

import functools
import http.server
import re
import threading

from playwright.sync_api import expect

from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.dashboard.launching import serve_dashboard
from tests.dashboard.using import follow, press
from tests.support.stock import HOSTILE, STEERING, failed, store


def test_hostile_text_in_every_field_stays_text(project, page, url, tmp_path):
    jobs = project.define(f"""
        import socket
        TEXT = {HOSTILE!r}
        QUEUE = TEXT.replace("=", " ")
        socket.gethostname = lambda: TEXT

        @app.job(name=TEXT, queue=QUEUE, fair_by="text", unique=Unique(), limits=[Concurrency(1, name=TEXT)])
        def hostile(text, **more):
            current_job().progress(1, 2)
            wait_for_gate()

        @app.cron("0 0 1 1 *", name=TEXT + " yearly")
        def yearly(): pass
    """)
    for n in range(2):
        jobs.hostile.enqueue(HOSTILE, **{HOSTILE: n})
    project.start("--name", HOSTILE, workers=2)
    jobs.app.batch([jobs.hostile.using(delay=600).bind(HOSTILE)], id=HOSTILE)
    jobs.app.schedule(HOSTILE, jobs.hostile.bind(HOSTILE), every=600)
    for key in ("schedule", "retry", "dead"):
        fields = {"jid": HOSTILE + key, "queue": HOSTILE, "kwargs": {HOSTILE: STEERING}, **failed(HOSTILE + STEERING)}
        store(project.redis, key, HOSTILE, HOSTILE, **fields)
    project.redis.zadd("dead", {HOSTILE.encode() + b"\xff": 1})
    project.push(HOSTILE, HOSTILE, queue=HOSTILE, jid=HOSTILE)
    with Admin(project.url) as admin:
        wait_for(lambda: admin.status().running and admin.crons() and list(admin.limits()))

    def check(name):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        text = page.inner_text("main")
        assert HOSTILE[:60] in text and not re.search("[\x1b\x9b\u202e]", text), name
        assert page.locator("main img, body script, [onerror]").count() == 0, name
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name

    page.goto(url)
    for name in (
        "Running",
        "Queued",
        "Waiting",
        "Scheduled",
        "Retrying",
        "Dead",
        "Batches",
        "Cron",
        "Locks",
        "Limits",
        "Doctor",
    ):
        page.locator("nav").get_by_text(name).click()
        expect(page.locator("h1")).to_have_text(name)
        check(name)
        if name not in ("Cron", "Limits", "Doctor"):
            page.locator("td a").first.click()
            expect(page.locator("h1")).to_have_text(HOSTILE)
            check(f"{name}-job")

    for path in ("/groups/dead", "/history"):
        page.goto(url + path)
        expect(page.locator("td a", has_text="onerror").first).to_be_visible()
        check(path.replace("/", ""))
        page.locator("td a", has_text="onerror=").first.click()
        check(path.replace("/", "") + "-link")

    page.goto(f"{url}/jobs/dead")
    for field in ("Search", "Job name", "Queue"):
        page.get_by_label(field, exact=True).fill(HOSTILE)
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Job name")).to_have_value(HOSTILE)
    press(page, "Delete all matching")
    expect(page.locator("h1")).to_have_text("Are you sure?")
    check("confirmation")
    press(page, "Delete")
    expect(page.locator(".notice")).to_have_text("Deleted 1 job.")
    page.get_by_label("Find a job").fill(HOSTILE + "gone")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Not here")
    assert "<img src=x" in page.inner_text("main")

    page.goto(url)
    page.locator("#queues tr", has_text="onerror alert").get_by_role("button").click()
    expect(page.locator(".notice")).to_contain_text(f"Paused {jobs.QUEUE}")
    project.push(queue=HOSTILE + " later")
    expect(page.locator("#queues")).to_contain_text(HOSTILE + " later")  # Now it has been through the script too.
    check("Overview")


def test_the_overview_follows_the_work_without_a_reload(project, page, url):
    jobs = project.define("""
        @app.job
        def long():
            current_job().progress(30, 120)
            wait_for_gate()
    """)
    page.goto(url)
    expect(page.locator("#masters")).to_contain_text("No master is running")
    project.start(workers=2)
    jobs.long.enqueue()
    expect(page.locator("#longest")).to_contain_text("30 of 120")
    assert page.locator("#longest progress").evaluate("bar => bar.position") == 0.25
    jobs.noop.enqueue_many([()] * 2000)
    expect(page.locator("#lead")).to_contain_text("2,000 runs")
    expect(page.locator("#chart-runs .legend b")).to_contain_text("peak")
    assert page.locator("#chart-runs path.plain").bounding_box()["height"] > 50


def test_search_retry_delete_pause_and_release(project, page, url):
    jobs = project.define("@app.job(unique=Unique())\ndef single(): pass")
    for n in range(60):
        store(project.redis, "dead", "mail" if n < 3 else "other", n, at=1000 + n, queue="replayed")
    page.goto(f"{url}/jobs/dead")
    expect(page.get_by_role("button", name="Retry selected")).to_be_disabled()
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("Search", exact=True).fill(" MAIL ")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Select this page").check()
    page.locator("[name=job]").last.uncheck()
    press(page, "Retry selected")
    press(page, "Retry")
    expect(page.locator(".notice")).to_have_text("Queued 2 jobs.")
    assert [job["args"] for job in project.queued("replayed")] == [[1], [2]]

    page.locator("td a").click()
    press(page, "Delete")
    page.get_by_role("link", name="Go back").click()
    expect(page.locator("#count-dead")).to_have_text("58")
    follow(page, "Clear")
    press(page, "Delete all")
    press(page, "Delete")
    expect(page.locator(".notice")).to_have_text("Deleted 58 jobs.")

    page.goto(url)
    for button, notice, paused in (("Pause", "Paused", {b"replayed"}), ("Resume", "Resumed", set())):
        press(page, button)
        expect(page.locator(".notice")).to_contain_text(notice)
        assert project.redis.smembers("forkfetch:paused") == paused

    jobs.single.enqueue()
    page.goto(f"{url}/locks")
    press(page, "Release")
    expect(page.locator("h1")).to_have_text("Are you sure?")
    press(page, "Release")
    expect(page.locator(".notice")).to_have_text("Released 1 lock.")
    assert not jobs.single.enqueue().duplicate


def test_a_page_on_another_port_cannot_post_even_with_the_token(project, page, url, tmp_path):
    page.goto(url)
    (cookie,) = page.context.cookies()
    (tmp_path / "index.html").write_text(
        f'<form method="post" action="{url}/queues/pause"><input name="token" value="{cookie["value"]}">'
        '<input name="queue" value="default"><button>Go</button></form>'
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{neighbour.server_port}")
        press(page, "Go")
        expect(page.locator("body")).to_contain_text("came from another site")
        neighbour.shutdown()
    assert project.redis.keys() == []


def test_with_a_password_it_is_live_and_fits_a_phone(project, page):
    url = serve_dashboard(project, FORKFETCH_WEB_PASSWORD="sesame")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url.replace("//", "//anyone:sesame@"))
    project.push(queue="mail")
    press(page, "Pause")
    expect(page.locator(".notice")).to_contain_text("Paused mail")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
