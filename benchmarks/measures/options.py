"""What each option leaves of the plain no-op drain, and how many round trips a job with two of them takes."""

from benchmarks.contenders.ours import FORKFETCH, UNDER_DJANGO, with_options
from benchmarks.measures.drain import drain, versus
from benchmarks.rows import Reading, Row, at_most
from benchmarks.trials import Mode

TRIPS = "scripts called/job"  # By the whole fleet. A worker calls nothing else.


def shares(mode: Mode) -> list[Row]:
    targets = [
        ("one no-op middleware", with_options("middleware", backlog=250_000), 0.6),
        ("Django", UNDER_DJANGO, 0.25),
        ("a kept result", with_options("result", backlog=50_000), 0.12),
        ("a Concurrency that is never full", with_options("limit", backlog=50_000), 0.05),
        ("the same, with another key for each job", with_options("limit key", backlog=15_000), 0.05),
    ]
    return [versus(f"{label} / plain drain", ours, [FORKFETCH], share, mode) for label, ours, share in targets]


def round_trips(mode: Mode) -> list[Row]:
    cases = {
        "a result and a limit": with_options("result limit", backlog=40_000),
        "a result and a keyed limit": with_options("result limit key", backlog=12_000),
        "the same, fetched one at a time": with_options("result limit key", "--prefetch", "1", backlog=12_000),
    }
    return [Reading(f"round trips for {label}", TRIPS, drain(ours, mode), at_most(1)) for label, ours in cases.items()]
