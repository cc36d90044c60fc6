"""What the jobs wait for, and how far away Redis is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.network.launch import allow_many_sockets, serving
from benchmarks.rig import Rig
from benchmarks.trials import FAR

WAIT = 0.1  # Seconds that each job waits.


@dataclass(frozen=True)
class Scenario:
    title: str
    latency: float = 0  # Seconds added to each round trip to Redis.
    http: bool = False
    most_at_once: int = 10_000


SCENARIOS = {
    "sleep": Scenario("100 ms sleeps"),
    "latency": Scenario("Redis 1 ms away", latency=FAR),
    # Each running job holds a port, and Linux is slow to find one once about 14,000 are taken.
    "http": Scenario("100 ms HTTP calls", http=True, most_at_once=5000),
}


@contextmanager
def arranged(scenario: Scenario, rig: Rig) -> Iterator[list[int]]:
    """Yields the processes that the scenario adds to the machine's load."""
    allow_many_sockets()
    rig.env["BENCH_SECONDS"] = str(WAIT)
    if scenario.http:
        with serving("slow_http", WAIT) as server:
            rig.env["BENCH_HTTP_PORT"] = str(server.port)
            yield [server.process.pid]
    else:
        with rig.with_latency(scenario.latency) as proxy:
            yield proxy
