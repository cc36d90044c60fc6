"""What each option leaves of the plain no-op drain, and how many round trips a job with two of them takes."""

from benchmarks.contenders.contender import Contender
from benchmarks.contenders.ours import FORKFETCH, KEEPING_RESULTS, UNDER_DJANGO, using
from benchmarks.measures.drain import drain, steady_rate
from benchmarks.rig import Rig, staged
from benchmarks.rows import Reading, Row, Target, at_least, at_most
from benchmarks.trials import Mode, Readings, Trial

TRIPS = "scripts called/job"  # By the whole fleet. A worker calls nothing else.

SHARE = "of the plain drain"
PLAIN_BACKLOG = 200_000


def drain_rate(rig: Rig) -> float:
    rig.start()
    rig.wait_until_ran(rig.ran.count)
    rig.kill()
    return steady_rate(rig.ran.times())


def between_plain_drains(ours: Rig) -> Readings:
    """All three are filled first, so that the machine has little time to drift between them."""
    with staged(FORKFETCH, PLAIN_BACKLOG) as before, staged(FORKFETCH, PLAIN_BACKLOG) as after:
        for rig in (before, ours, after):
            rig.enqueue(rig.ran.count)
        first, rate, last = map(drain_rate, (before, ours, after))
    return {SHARE: 2 * rate / (first + last), "jobs/s": rate}


def share(label: str, ours: Contender, target: Target | None, mode: Mode) -> Row:
    return Reading(label, SHARE, Trial("share", ours, mode.scaled(ours.backlog), between_plain_drains), target)


def new_limit_keys(mode: Mode) -> Row:
    ours = using("limit key never-repeated", backlog=60_000)
    return share("a Concurrency with a new key for each job", ours, at_least(0.2), mode)


def shares(mode: Mode) -> list[Row]:
    cases = [
        ("one no-op middleware", using("middleware", backlog=250_000), at_least(0.6)),
        ("Django", UNDER_DJANGO, at_least(0.25)),
        ("a kept result", KEEPING_RESULTS, at_least(0.12)),
        ("a Concurrency that is never full", using("limit", backlog=50_000), at_least(0.05)),
        ("the same, with 100 keys in turn", using("limit key", backlog=50_000), at_least(0.05)),
        ("a member of a batch", using("member", backlog=30_000), None),
        ("a caller's jid", using("jid", backlog=30_000), None),
        ("one on_finish hook", using("on_finish", backlog=30_000), None),
    ]
    return [*(share(*case, mode) for case in cases), new_limit_keys(mode)]


def round_trips(mode: Mode) -> list[Row]:
    """The housekeeper calls scripts too. With no reaper and a long backlog, its calls round to nothing."""
    cases = {
        "a result and a limit": using("result limit", backlog=40_000),
        "a result and a keyed limit": using("result limit key", backlog=40_000),
        "the same, fetched one at a time": using(
            "result limit key", "--prefetch", "1", "--reaper", "none", backlog=80_000
        ),
    }
    return [Reading(f"round trips for {label}", TRIPS, drain(ours, mode), at_most(1)) for label, ours in cases.items()]
