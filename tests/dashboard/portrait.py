"""Takes docs/dashboard.png of a made-up shop at work: `python -m tests.dashboard.portrait [FOLDER]`.

Given a folder, it also saves every page there: wide and narrow, light and dark.
"""

import math
import random
import sys
import tempfile
from pathlib import Path

from forkfetch.admin import Admin
from harness import past
from harness.servers import RedisServer
from harness.waiting import wait_for
from tests.dashboard.launching import chromium, serve_dashboard
from tests.support.project import Project

PAGES = {
    "overview": "/",
    "history": "/history",
    "month": "/history?period=30d&sort=time",
    "name": "/name?name=shop.send_receipt",
    "queue": "/queue?name=reports",
    "running": "/running",
    "queued": "/jobs/queued",
    "search": "/jobs/dead?search=70412",
    "groups": "/groups/retrying",
    "batches": "/batches",
    "batch": "/batch?id=exports-2026",
    "cron": "/cron",
    "locks": "/locks",
    "limits": "/limits",
    "doctor": "/doctor",
}
SHOP = """
def work(steps, pause):
    for step in range(steps):
        current_job().progress(steps // 3 + step, steps)
        time.sleep(pause)

@app.job(name="shop.track_view")
def track_view(product): pass

@app.job(name="shop.charge_card", queue="billing", retries=0)
def charge_card(order_id, *, currency):
    raise PermissionError(f"the card of order {order_id} was declined")

@app.job(name="shop.send_receipt", queue="mail", backoff=lambda *_: 900)
def send_receipt(order_id):
    raise ConnectionError("the mail server closed the connection")

@app.job(name="shop.rebuild_index", unique=Unique())
def rebuild_index(index): work(4800, 0.028)

@app.job(name="shop.export_orders", limits=[Concurrency(2, name="warehouse")])
def export_orders(month, *, format="csv"): work(1250, 0.16)

@app.job(name="shop.build_report", queue="reports", fair_by="tenant")
def build_report(tenant, number): pass

@app.job(name="shop.transcode_video")
def transcode_video(path): work(360, 0.3)

@app.cron("0 3 * * *", tz="Europe/Paris", name="shop.close_books")
def close_books(): pass
"""


def make_up_a_month(admin):
    """The mail server was down for an hour in the night, and no master ran for a while before that."""
    dice, history = random.Random(1), admin._pool.use(past.Past)
    for age, seconds in past.ages():
        if 17.5 * 3600 < age < 18 * 3600:
            continue
        load = seconds / 60 * (1.25 + math.cos(age / 86400 * 2 * math.pi + 0.9)) * dice.uniform(0.85, 1.15)
        down = max(1 - abs(age - 9 * 3600) / 2400, 0) ** 0.3
        mails = int(700 * load + 3200 * down)
        jobs = {
            "shop.track_view": past.runs({0.002: int(4000 * load), 0.006: int(300 * load)}),
            "shop.send_receipt": past.runs({0.2: int(700 * load), 5: int(3200 * down)}, retried=int(mails * down)),
            "shop.charge_card": past.runs({0.6: int(90 * load), 2: int(9 * load)}, dead=int(dice.random() < 0.05)),
        }
        queues = {"mail": (int(9000 * down + 30 * load * 60 / seconds), 700 * down + 2), "reports": (900, 100)}
        history.add(age, jobs, queues)


def give_work(shop):
    shop.rebuild_index.enqueue("products")
    shop.transcode_video.enqueue("uploads/spring-launch.mov")
    shop.app.batch((shop.export_orders.bind(f"2026-{month:02}") for month in range(1, 13)), id="exports-2026")
    for key, count in {"acme": 1100, "globex": 150, "initech": 34}.items():
        shop.build_report.using(priority=5 * (count < 100)).enqueue_many((key, n) for n in range(count))
    shop.send_receipt.using(delay=7200).enqueue_many((n,) for n in range(342))
    shop.send_receipt.enqueue_many((70000 + n,) for n in range(118))
    for order_id in range(70410, 70417):
        shop.charge_card.enqueue(order_id, currency="EUR")
    shop.app.schedule("sync-acme", shop.track_view.bind("acme"), every=900)


def save_every_page(page, url, folder):
    for scheme, width in (("light", 1440), ("dark", 1440), ("light", 390), ("dark", 390)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})

        def save(name, scheme=scheme, width=width):
            page.screenshot(path=folder / f"{name}-{width}-{scheme}.png", full_page=True, scale="css")

        for name, path in PAGES.items():
            page.goto(url + path)
            save(name)
        page.goto(f"{url}/jobs/dead")
        page.get_by_role("button", name="Delete all").click()
        save("question")
        page.click("td a")
        save("job")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder) / "redis") as server,
        Project(Path(folder), server) as project,
        Admin(server.url) as admin,
        chromium() as browser,
    ):
        shop = project.define(SHOP)
        make_up_a_month(admin)
        project.redis.mset({"stat:processed": 48_112_907, "stat:failed": 204_118})
        admin.pause("reports")
        give_work(shop)
        (project.folder / "sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'shop-1'")
        project.start(
            "--queues", "default,billing,mail,reports", "--log-level", "critical", workers=8, env={"PYTHONPATH": folder}
        )
        wait_for(lambda: sum(run.seconds > 12 for run in admin.status().running) == 4)
        page, url = (
            browser.new_page(viewport={"width": 1440, "height": 1000}, device_scale_factor=1.5),
            serve_dashboard(project),
        )
        page.goto(f"{url}/?period=24h")
        page.screenshot(path=Path(__file__).parents[2] / "docs/dashboard.png", full_page=True)
        if sys.argv[1:]:
            save_every_page(page, url, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
