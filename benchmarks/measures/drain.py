"""How fast two workers empty a queue that was filled beforehand."""

from collections.abc import Sequence
from functools import partial

from benchmarks import processes
from benchmarks.contenders import peers
from benchmarks.contenders.baselines import BARE_PROCESSES, FLOOR, PLAIN_LOOP
from benchmarks.contenders.contender import Contender, with_options
from benchmarks.contenders.ours import FORKFETCH, KEEPING_RESULTS, ONE_AT_A_TIME, UNDER_DJANGO, forkfetch
from benchmarks.contenders.peers import CELERY, CELERY_UNDER_DJANGO, NODE_PEERS, PEERS, PYTHON_PEERS, RUBY_PEERS
from benchmarks.rig import Rig
from benchmarks.rows import HIGHER, Ratio, Reading, Row, Target, at_least
from benchmarks.trials import Mode, Readings, Trial

TITLE = "no-op drain"


def steady_rate(times: list[float]) -> float:
    """Over the middle 80% of the jobs: workers neither start nor run dry at the same moment."""
    times = sorted(times)
    first, last = len(times) // 10, len(times) * 9 // 10
    return (last - first) / (times[last] - times[first])


def fill_and_drain(rig: Rig, job: str = "noop") -> Readings:
    jobs = rig.ran.count
    filling = rig.enqueue(jobs, job=job)
    cpu, commands, scripts = rig.redis_cpu_seconds(), rig.redis_commands(), rig.scripts_called()
    rig.start()
    rig.wait_until_ran(jobs // 2)
    memory = processes.anonymous_mib(rig.pids())
    rig.wait_until_ran(jobs)
    cpu, commands = rig.redis_cpu_seconds() - cpu, rig.redis_commands() - commands
    return {
        "jobs/s": steady_rate(rig.ran.times()),
        "µs of Redis CPU/job": cpu / jobs * 1e6,
        "commands/job": commands / jobs,
        "scripts called/job": round((rig.scripts_called() - scripts) / jobs, 2),  # To hide the heartbeats.
        "worker MiB": memory,
        "enqueues/s": jobs / filling["seconds"],
        "producer MiB": filling["peak_kib"] / 1024,
    }


def drain_keeping_results(rig: Rig) -> Readings:
    """It checks that they were kept: each has a key or, with Huey, a field of a hash."""

    def count_stored() -> int:
        if (keys := rig.redis.dbsize()) > 100:
            return keys
        return sum(map(rig.redis.hlen, rig.redis.scan_iter(_type="hash")))

    readings = fill_and_drain(rig)
    rig.wait(lambda: count_stored() >= rig.ran.count, "every result to be stored")
    return readings


def drain(contender: Contender, mode: Mode) -> Trial:
    probe = drain_keeping_results if contender.keeps_results else fill_and_drain
    return Trial(TITLE, contender, mode.scaled(contender.backlog), probe)


def versus(label: str, ours: Contender, rivals: Sequence[Contender], target: Target, mode: Mode) -> Ratio:
    return Ratio(label, "jobs/s", drain(ours, mode), [drain(rival, mode) for rival in rivals], target)


def noop_against_chasquimq(mode: Mode) -> Row:
    return versus("no-op drain / ChasquiMQ", FORKFETCH, peers.RUST_PEERS, HIGHER, mode)


def results_against_chasquimq(mode: Mode) -> Row:
    return versus("results kept / ChasquiMQ", KEEPING_RESULTS, peers.RUST_KEEPING_RESULTS, at_least(3), mode)


def noop(mode: Mode) -> list[Row]:
    return [
        noop_against_chasquimq(mode),
        versus("no-op drain / fastest pure-Python peer", FORKFETCH, PYTHON_PEERS, at_least(45), mode),
        versus("no-op drain / Celery with acks_late", FORKFETCH, [with_options(CELERY, "acks_late")], HIGHER, mode),
        versus("no-op drain / Sidekiq", FORKFETCH, RUBY_PEERS, at_least(6), mode),
        versus("no-op drain / BullMQ", FORKFETCH, NODE_PEERS, HIGHER, mode),
        Reading("no-op drain, cost to Redis", "µs of Redis CPU/job", drain(FORKFETCH, mode)),
    ]


def yardsticks(mode: Mode) -> list[Row]:
    return [
        versus("no-op drain / floor", FORKFETCH, [FLOOR], at_least(0.65), mode),
        versus("no-op drain / plain redis-py loop", FORKFETCH, [PLAIN_LOOP], at_least(20), mode),
    ]


def one_at_a_time(mode: Mode) -> list[Row]:
    return [versus("--prefetch 1 / fastest pure-Python peer", ONE_AT_A_TIME, PYTHON_PEERS, at_least(3), mode)]


def results_kept(mode: Mode) -> list[Row]:
    return [
        results_against_chasquimq(mode),
        versus("results kept / fastest pure-Python peer", KEEPING_RESULTS, peers.KEEPING_RESULTS, at_least(8), mode),
    ]


def under_django(mode: Mode) -> list[Row]:
    return [versus("under Django / Celery under Django", UNDER_DJANGO, [CELERY_UNDER_DJANGO], at_least(25), mode)]


def rich(mode: Mode) -> list[Row]:
    flags = ("--queues", "a=5,b=4,c=3,d=2,e=1")
    ours = forkfetch("annotated 1 KB jobs", *flags, app="forkfetch_rich_app", backlog=120_000)
    return [versus("annotated, 1 KB, 5 queues / fastest pure-Python peer", ours, PYTHON_PEERS, at_least(12), mode)]


def unique(mode: Mode) -> list[Row]:
    ours = forkfetch("unique jobs", app="forkfetch_locks_app", backlog=25_000)
    return [versus("unique jobs / fastest peer's plain ones", ours, PEERS, at_least(1), mode)]


def cpu_bound(mode: Mode) -> list[Row]:
    jobs, probe = mode.scaled(BARE_PROCESSES.backlog), partial(fill_and_drain, job="burn")
    ours, bare = (Trial("1 ms jobs", contender, jobs, probe) for contender in (FORKFETCH, BARE_PROCESSES))
    return [Ratio("jobs of 1 ms of CPU / bare processes", "jobs/s", ours, [bare], at_least(0.95))]
