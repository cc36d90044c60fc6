"""What counting jobs, and serving the counts, take from the drain rate."""

import time
from functools import partial
from http.client import HTTPConnection

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.measures.drain import steady_rate
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least, below
from benchmarks.trials import Mode, Readings, Trial
from forkfetch.system.shared_state import MetricsByName
from harness.ports import free_port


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
    rate = steady_rate(rig.ran.times())
    return {"jobs/s": rate, "ns/job": 2e9 / rate}  # Of one of the two workers.


def count_only(rig: Rig) -> Readings:
    """Counting cannot be switched off, so it is timed alone. From Python it costs more than in the compiled loop."""
    record, clock = MetricsByName().of_job("noop").record, time.monotonic_ns
    started = clock()
    for _ in range(rig.ran.count):
        clock()
        record(0, 1000)
    return {"ns/job": (clock() - started) / rig.ran.count}


def cost(mode: Mode) -> list[Row]:
    on, off = (
        Trial(title, FORKFETCH, mode.scaled(FORKFETCH.backlog), partial(drain_once_started, http=http))
        for title, http in [("metrics on", True), ("metrics off", False)]
    )
    return [
        Ratio("drain with --http, scraped once / without", "jobs/s", on, [off], at_least(0.95)),
        Ratio(
            "counting / a no-op job", "ns/job", Trial("counting", FORKFETCH, off.jobs, count_only), [off], below(0.05)
        ),
    ]
