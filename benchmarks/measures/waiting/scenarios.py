"""What the jobs wait for, and how far away Redis is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.network.launch import allow_many_sockets, serving
from benchmarks.rig import Rig, TrialFailed

WAIT = 0.1  # Seconds that each job waits.


@dataclass(frozen=True)
class Scenario:
    title: str
    latency: float = 0  # Seconds added to each round trip to Redis.
    http: bool = False
    most_at_once: int = 10_000


SCENARIOS = {
    "sleep": Scenario("100 ms sleeps"),
    "latency": Scenario("Redis 1 ms away", latency=0.001),
    # Each running job holds a port, and Linux is slow to find one once about 14,000 are taken.
    "http": Scenario("100 ms HTTP calls", http=True, most_at_once=5000),
}


@contextmanager
def arranged(scenario: Scenario, rig: Rig) -> Iterator[list[int]]:
    """Yields the processes that the scenario adds to the machine's load."""
    allow_many_sockets()
    rig.env["BENCH_SECONDS"] = str(WAIT)
    if not scenario.http and not scenario.latency:
        yield []
        return
    command = ("slow_http", WAIT) if scenario.http else ("latency", rig.server.port, scenario.latency)
    with serving(*command) as server:
        if scenario.http:
            rig.env["BENCH_HTTP_PORT"] = str(server.port)
        else:
            rig.route(f"redis://127.0.0.1:{server.port}/0")
        try:
            yield [server.process.pid]
        finally:
            rig.route(rig.server.url)
        if status := server.process.poll():
            raise TrialFailed(f"{command[0]} exited with {status}")
