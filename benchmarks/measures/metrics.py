"""What serving metrics takes from the drain rate."""

from functools import partial
from http.client import HTTPConnection

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.measures.drain import steady_rate
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least
from benchmarks.trials import Mode, Readings, Trial
from harness.servers import free_port


def scrape(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        return response.status == 200 and bool(response.read())
    except (ConnectionError, TimeoutError):
        return False
    finally:
        connection.close()


def drain_once_started(rig: Rig, http: bool) -> Readings:
    jobs, port = rig.ran.count, free_port()
    rig.enqueue(jobs)
    # The backlog is hidden during start-up, or a short drain would mostly measure the web server's imports.
    rig.redis.rename("queue:default", "hidden")
    if http:
        rig.start(2, "--http", f"127.0.0.1:{port}")
        rig.wait(lambda: scrape(port), "/metrics to answer")
    else:
        rig.start()
    rig.settle()
    rig.redis.rename("hidden", "queue:default")
    rig.wait_until_ran(jobs // 4)
    if http:
        scrape(port)
    rig.wait_until_ran(jobs)
    return {"jobs/s": steady_rate(rig.ran.times())}


def cost(mode: Mode) -> list[Row]:
    on, off = (
        Trial(title, FORKFETCH, mode.scaled(FORKFETCH.backlog), partial(drain_once_started, http=http))
        for title, http in [("metrics on", True), ("metrics off", False)]
    )
    return [Ratio("drain with --http, scraped once / without", "jobs/s", on, [off], at_least(0.95))]
