"""How quick the dashboard is at scale, and what the history costs: `python -m benchmarks.dashboard`.

It fails if a page that is no search takes 200 ms.
"""

import contextlib
import html
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path

import redis

from benchmarks.apps import dashboard_app as shop
from forkfetch.admin import Admin
from harness import past
from harness.fleet import COMMAND, MasterProcess, clean_environment
from harness.ports import free_port
from harness.servers import RedisServer
from harness.waiting import wait_for

TARGET = 0.2
JOBS, NAMES, TENANTS, RUNNING = 1_000_000, 1000, 1000, 5000
MIDDLE = JOBS // 2
PAGES = {
    "overview": "/",
    "overview, 30 days": "/?period=30d",
    **{f"history, {period}": f"/history?period={period}" for period in ("1h", "24h", "30d")},
    "history, a past hour": f"/history?period=1h&until={int(time.time()) - 30_000}",
    "a job name, 30 days": "/name?name=shop.tasks.job_number_7&period=30d",
    "a queue of many keys": "/queue?name=tenants&period=30d",
    "queued, first page": "/jobs/queued",
    "queued, middle page": f"/jobs/queued?offset={MIDDLE}",
    "dead, middle page": f"/jobs/dead?offset={MIDDLE}",
    "dead, by error": "/groups/dead",
    "waiting": "/jobs/waiting",
    "running": "/running",
    "held by workers": "/jobs/running",
    "batches": "/batches",
    "a large batch": "/batch?id=large",
    "a finished job": "/job?jid=finished",
    **{name: f"/{name}" for name in ("cron", "locks", "limits", "doctor")},
}
# Each is the first such link on that page.
LINKS = {
    "queued, the page after": (f"/jobs/queued?offset={MIDDLE}", 'rel="next" href="([^"]+)"'),
    "a queued job, from its list": (f"/jobs/queued?offset={MIDDLE}", r'href="(/job\?[^"]+)"'),
    "a running job": ("/running", r'href="(/job\?[^"]+)"'),
}
SEARCHES = {
    "one step of a search": "/jobs/dead?search=nowhere",
    "a queued job, by jid alone": f"/job?jid=a{0:023}",
    "dead, by error, all counted": "/groups/dead?all=1",
}


def name(number: int) -> str:
    return f"shop.tasks.job_number_{number % NAMES}"


def fill_history(admin: Admin, client: redis.Redis) -> None:
    """Every name runs in every minute, for times that spread over six buckets, and fails now and then."""
    cell = past.runs({0.05: 10, 0.07: 60, 0.1: 130, 0.15: 70, 0.2: 20, 0.3: 4}, retried=3)
    jobs, history = dict.fromkeys(map(name, range(NAMES)), cell), admin._pool.use(past.Past)
    before = client.info("memory")["used_memory"]
    for age, _ in past.ages():
        history.add(age, jobs, {"default": (5000, 30), "tenants": (100, 2)})
    megabytes = (client.info("memory")["used_memory"] - before) / 2**20
    client.config_resetstat()
    history.add(0, jobs, {})
    spent = client.info("commandstats")["cmdstat_evalsha"]["usec"] / 1000
    print(f"the history of {NAMES:,} names takes {megabytes:,.0f} MB, and a sample of them all {spent:.0f} ms in Redis")


def fill_jobs(client: redis.Redis) -> None:
    def job(prefix: str, n: int, **more: object) -> str:
        fields = {"class": name(n), "args": [n, "EUR"], "queue": "default", "jid": f"{prefix}{n:023}"}
        return json.dumps(fields | {"retry": True, "created_at": time.time(), "enqueued_at": time.time()} | more)

    client.sadd("queues", "default")
    for first in range(0, JOBS, 10_000):
        numbers = range(first, first + 10_000)
        client.lpush("queue:default", *(job("a", n) for n in numbers))
        errors = ({"error_class": f"Error{n % 3}", "error_message": f"order {n} failed"} for n in numbers)
        client.zadd("dead", {job("b", n, **error): 1e9 + n for n, error in zip(numbers, errors, strict=True)})


def fill_features() -> None:
    shop.answer.using(jid="finished").enqueue()
    shop.narrow.enqueue_many((n % TENANTS,) for n in range(2 * TENANTS))
    shop.wait.enqueue_many((n,) for n in range(RUNNING - TENANTS))
    shop.report.enqueue_many((n % TENANTS, n) for n in range(100_000))
    shop.app.batch(map(shop.member.bind, range(100_000)), id="large")
    for n in range(TENANTS):
        shop.app.batch([shop.member.bind(n)])
        shop.app.schedule(f"report-{n}", shop.report.bind(n, -1), every=86400)


def load(port: int, path: str) -> str:
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200, path
        return response.read().decode()


def timed(action: Callable[..., object], *args: object) -> float:
    started = time.perf_counter()
    action(*args)
    return time.perf_counter() - started


def time_pages(port: int) -> bool:
    linked = {title: html.unescape(re.findall(link, load(port, path))[0]) for title, (path, link) in LINKS.items()}
    slowest = 0.0
    for title, path in (PAGES | linked | SEARCHES).items():
        times = [timed(load, port, path) for _ in range(1 if title in SEARCHES else 9)]
        slowest = max(slowest, 0 if title in SEARCHES else statistics.median(times))
        print(f"{title:<30}{statistics.median(times) * 1000:>7,.0f} ms, at worst {max(times) * 1000:,.0f}")
    return slowest < TARGET


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as server,
        Admin(server.url) as admin,
        contextlib.ExitStack() as stack,
    ):

        def start(log: str, *command: object) -> MasterProcess:
            environment = clean_environment(REDIS_URL=server.url)
            process = MasterProcess(list(map(str, command)), cwd=Path.cwd(), log=Path(folder, log), env=environment)
            stack.callback(process.kill_tree)
            return process

        shop.app.configure(redis_url=server.url)
        fill_history(admin, server.client())
        fill_jobs(server.client())
        fill_features()
        flags = "--queues", "served", "--workers", 1, "--coroutines", RUNNING // 4, "--reaper", "none"
        for number in range(5):
            start(f"master-{number}.log", COMMAND, *flags, shop.__name__)
        wait_for(lambda: sum(master.busy for master in admin.status().masters) == RUNNING, timeout=120)
        port = free_port()
        start("web.log", COMMAND.with_name("forkfetchctl"), "web", "--port", port).wait_for_log("The dashboard is at")
        is_met = time_pages(port)
        stack.close()
        seconds = timed(lambda: admin.delete(admin.jobs("queued", queue="default")))
        print(f"{'clearing the queue':<30}{seconds:>7,.0f} s")
        assert admin.status().queues[0].depth == 0
        print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        sys.exit(0 if is_met else f"A page took over {TARGET * 1000:.0f} ms.")


if __name__ == "__main__":
    main()
