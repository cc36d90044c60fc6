"""Takes docs/dashboard.png of a small shop at work: `python -m tests.dashboard.portrait [FOLDER]`.

Given a folder, it also saves every other page there.
"""

import math
import sys
import tempfile
import time
from pathlib import Path

from forkfetch.admin import Admin
from harness.servers import RedisServer
from tests.dashboard.launching import chromium, serve_dashboard
from tests.support.project import Project

SECONDS = 100
SHOP = """
import socket
socket.gethostname = lambda: "shop-1"

def work(steps, pause):
    for step in range(steps):
        current_job().progress(step, steps)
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

@app.job(name="shop.transcode_video")
def transcode_video(path): work(360, 0.3)

@app.cron("0 3 * * *", tz="Europe/Paris", name="shop.close_books")
def close_books(): pass
"""


def keep_busy(shop):
    shop.rebuild_index.enqueue("products")
    shop.export_orders.enqueue("2026-01")
    shop.track_view.using(queue="reports").enqueue_many((n,) for n in range(1284))
    shop.send_receipt.using(delay=7200).enqueue_many((n,) for n in range(342))
    for order_id in range(70410, 70417):
        shop.charge_card.enqueue(order_id, currency="EUR")
    started = time.monotonic()
    for tick in range(SECONDS * 5):
        second = tick / 5
        traffic = 900 + 260 * math.sin(second / 5.5) + 650 * math.exp(-(((second - 62) / 13) ** 2)) + 4 * second
        shop.track_view.enqueue_many((n,) for n in range(int(traffic / 5)))
        if 28 < second < 40:
            shop.send_receipt.enqueue_many((70000 + 20 * tick + n,) for n in range(20))
        if second == 35:
            for month in range(2, 13):
                shop.export_orders.enqueue(f"2026-{month:02}", format="parquet")
        if second == 70:
            shop.transcode_video.enqueue("uploads/spring-launch.mov")
        time.sleep(max(started + second - time.monotonic(), 0))


def save_other_pages(page, url, folder):
    for path in ("running", "jobs/queued", "jobs/waiting", "cron", "locks", "limits", "doctor", "jobs/dead"):
        page.goto(f"{url}/{path}")
        page.screenshot(path=folder / f"{path.replace('/', '-')}.png")
    page.click("td a")
    page.screenshot(path=folder / "job.png")
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    page.screenshot(path=folder / "dark.png")
    page.set_viewport_size({"width": 390, "height": 1400})
    page.reload()
    page.screenshot(path=folder / "phone.png")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder) / "redis") as server,
        Project(Path(folder), server) as project,
        Admin(server.url) as admin,
        chromium() as browser,
    ):
        shop = project.define(SHOP)
        admin.pause("reports")
        flags = "--queues", "default,billing,mail,reports", "--log-level", "critical"
        project.start(*flags, workers=8).wait_until_idle(8)
        page, url = (
            browser.new_page(viewport={"width": 1440, "height": 1015}, device_scale_factor=1.5),
            serve_dashboard(project),
        )
        page.goto(url)
        keep_busy(shop)
        page.screenshot(path=Path(__file__).parents[2] / "docs/dashboard.png", full_page=True)
        if sys.argv[1:]:
            save_other_pages(page, url, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
