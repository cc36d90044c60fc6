"""Everything can be read as it is stored, on a phone, and by keyboard."""

from playwright.sync_api import expect

from forkfetch.admin import Admin
from harness.waiting import wait_for
from tests.dashboard.using import expect_notice, follow
from tests.support.stock import failed, fill_queue, store
from tests.support.visitor import PAGES

QUEUES = "notifications_transactional_eu", "notifications_transactional_us"
OUT_OF_SIGHT = """
    [...document.querySelectorAll("#page *")].filter((each) => {
        const box = each.getBoundingClientRect();
        const isText = each instanceof HTMLElement && !each.form;
        const isCut = each.scrollWidth > each.clientWidth + 1 && getComputedStyle(each).overflowX !== "visible";
        return box.width && (box.left < 0 || box.right > innerWidth || (isText && isCut));
    }).map((each) => each.outerHTML.slice(0, 120))
"""
LEFT_EDGES = """(element, parts) => parts.map((part) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    while (!walker.nextNode().data.includes(part));
    const at = walker.currentNode.data.indexOf(part);
    range.setStart(walker.currentNode, at), range.setEnd(walker.currentNode, at + part.length);
    return range.getBoundingClientRect().left;
})"""


def test_at_390_px_nothing_is_off_the_screen_or_cut(project, page, url):
    jobs = project.define(f"""
        @app.job(name="notifications.tasks.send_transactional_message_to_customer", queue={QUEUES[0]!r},
                 fair_by="tenant", unique=Unique(), limits=[Concurrency(1, name="provider_of_transactional_messages")])
        def send(tenant, n):
            current_job().progress(47, 1250)
            gated()
    """)
    jobs.app.batch([jobs.send.bind("a-tenant-with-a-rather-long-identifier", n) for n in range(3)], id="b" * 60)
    jobs.send.using(queue=QUEUES[1], priority=3).enqueue("t" * 90, 0)
    jobs.app.schedule("s" * 60, jobs.send.bind("x" * 80, 9), cron="0 3 * * *", tz="America/Argentina/Buenos_Aires")
    for key in ("dead", "retry", "schedule"):
        store(project.redis, key, "n" * 80, "a" * 200, queue=QUEUES[1], **failed("e" * 200))
    project.start("--queues", QUEUES[0], workers=2)
    with Admin(project.url) as admin:
        wait_for(lambda: any(run.progress for run in admin.status().running) and admin.stats().queues)
        running = admin.status().running[0].job.jid
    page.set_viewport_size({"width": 390, "height": 800})
    for path in (
        *PAGES,
        f"/queue?name={QUEUES[1]}",
        f"/batch?id={'b' * 60}",
        f"/job?jid={running}",
        "/jobs/dead?search=e",
    ):
        page.goto(url + path)
        assert page.evaluate(OUT_OF_SIGHT) == [], path
    page.get_by_role("button", name="Delete all").click()
    expect(page.locator("#sample")).to_be_visible()
    assert page.evaluate(OUT_OF_SIGHT) == []
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        expect(page.locator("#queues td a")).to_have_text(list(QUEUES))
        assert page.evaluate(OUT_OF_SIGHT) == []


def test_arguments_are_drawn_in_their_order_with_their_digits(project, page, url):
    number = "12345678901234567890.123456789"
    fill_queue(project.redis, [f'{{"class":"greet","args":["x","محمد","علي",7,9,{number}],"jid":"j"}}'])
    parts = ["x", "محمد", "علي", "7", "9", number]
    page.set_viewport_size({"width": 1920, "height": 800})  # So that they are on one line.
    page.goto(f"{url}/jobs/queued")
    drawn = [page.locator("td small.code").evaluate(LEFT_EDGES, parts)]
    follow(page, "greet")
    drawn += [page.locator(f".{card} pre").evaluate(LEFT_EDGES, parts) for card in ("arguments", "payload")]
    assert drawn == [sorted(edges) for edges in drawn]
    expect(page.locator(".arguments pre")).to_have_text(f'"x", "محمد", "علي", 7, 9, {number}')


def test_jobs_are_found_and_deleted_by_keyboard_alone(project, page, url):
    for n in range(3):
        store(project.redis, "dead", f"job{n}", jid=f"j{n}")

    def tab_to(selector, key="Enter"):
        page.wait_for_load_state()
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
                return page.keyboard.press(key)
        raise AssertionError(f"{selector} cannot be reached")

    page.goto(url)
    tab_to("#skip")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Find a job")).to_be_focused()
    tab_to("#chart-runs .tabs a:last-child")
    expect(page.locator("#chart-runs h2")).to_have_text("Runs per 6 h")
    tab_to("#to-dead")
    expect(page.locator("h1")).to_have_text("Dead")
    tab_to("[aria-label='Select j1']", "Space")
    tab_to("button.delete[data-needs-selection]")
    expect(page.locator(".dialog h2")).to_have_text("Delete 1 dead job?")
    tab_to(".dialog button")
    expect_notice(page, "Deleted 1 job.")
    assert [job["jid"] for job in project.stored("dead")] == ["j0", "j2"]
