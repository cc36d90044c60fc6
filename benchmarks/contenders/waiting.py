"""Who runs many waiting jobs at once, and how each is told how many."""

from dataclasses import dataclass, replace

from benchmarks.contenders import peers
from benchmarks.contenders.contender import LIBRARIES, Command, Contender, peer_program, producer, with_options
from benchmarks.contenders.ours import forkfetch

APPS = "benchmarks.apps.waiting"


@dataclass(frozen=True)
class Entrant:
    contender: Contender  # Its backlog is a first guess, which doubles whenever it runs out.
    flag: str  # Sets the jobs at once in each process. Without one, the app reads that from its environment.
    first: int  # Where its sweep starts. A good guess only saves time.
    most: int = 10_000
    warm_up: float = 1  # Seconds from the first job's end until the rate is steady.


def keeping_results(entrant: Entrant) -> Entrant:
    return replace(entrant, contender=replace(with_options(entrant.contender, "result"), backlog=300_000))


def taskiq(count: int, url: str) -> list[Command]:
    flags = f"--workers {count} --log-level WARNING --no-parse --max-prefetch 200".split()
    return [[peer_program("taskiq", "taskiq"), "worker", f"{APPS}.taskiq_app:broker", *flags]]


def saq(count: int, url: str) -> list[Command]:
    return [[peer_program("saq", "saq"), f"{APPS}.saq_app.settings", "--workers", str(count)]]


def dramatiq(count: int, url: str) -> list[Command]:
    return [[peer_program("dramatiq", "dramatiq"), f"{APPS}.dramatiq_app", "--processes", str(count), "--skip-logging"]]


def celery(pool: str) -> Entrant:
    def workers(count: int, url: str) -> list[Command]:
        app = f"{APPS}.celery_app"
        return [peers.celery_worker("--pool", pool, "--hostname", f"{pool}{index}", app=app) for index in range(count)]

    contender = Contender(
        f"Celery, {pool}",
        "prefetch 100, no gossip, mingle or heartbeat",
        workers,
        producer("waiting.celery_app", peer_program("celery", "python")),
        backlog=8000,
        requirements=peers.CELERY.requirements,
    )
    return Entrant(contender, "--concurrency", first=100)


COROUTINES = Entrant(
    replace(
        forkfetch("coroutines", app="waiting.forkfetch_coroutines_app", backlog=400_000),
        settings="uvloop",
        env={"PYTHONPATH": str(LIBRARIES)},
        libraries=("uvloop", "aiohttp"),
    ),
    "--coroutines",
    first=5000,
)
COROUTINES_KEEPING_RESULTS = keeping_results(COROUTINES)
THREADS = Entrant(
    forkfetch("threads", app="waiting.forkfetch_threads_app", backlog=100_000), "--threads", first=500, most=1000
)

TASKIQ = Entrant(
    Contender(
        "Taskiq, async",
        "RedisStreamBroker, uvloop, large reads, prefetch 200, no parsing of arguments",
        taskiq,
        producer("waiting.taskiq_app", peer_program("taskiq", "python")),
        backlog=30_000,
        requirements=peers.TASKIQ.requirements,
    ),
    "--max-async-tasks",
    first=300,
)
SAQ = Entrant(
    Contender(
        "SAQ",
        "uvloop, no timeouts or sweeper",
        saq,
        producer("waiting.saq_app", peer_program("saq", "python")),
        backlog=10_000,
        requirements=("saq", "redis", "hiredis", "uvloop", "aiohttp"),
    ),
    "",
    first=100,
)
DRAMATIQ = Entrant(
    Contender(
        "Dramatiq, threads",
        "50 connections a process",
        dramatiq,
        producer("waiting.dramatiq_app", peer_program("dramatiq", "python")),
        backlog=20_000,
        requirements=peers.DRAMATIQ.requirements,
    ),
    "--threads",
    first=200,
)
CELERY_THREADS, CELERY_GEVENT = celery("threads"), celery("gevent")
BULLMQ = Entrant(
    replace(
        peers.BULLMQ,
        name="BullMQ, waiting",
        settings="ioredis, removeOnComplete, a short stream of events",
        backlog=100_000,
    ),
    "",
    first=750,
    warm_up=3,  # Node compiles as it runs.
)
CHASQUIMQ = Entrant(
    replace(
        peers.CHASQUIMQ,
        name="ChasquiMQ, waiting",
        settings="reads of 1024, uvloop, no events, delays or schedules",
        workers=lambda count, url: [[peer_program("chasquimq", "python"), "-m", f"{APPS}.chasquimq_app"]] * count,
        producer=producer("waiting.chasquimq_app", peer_program("chasquimq", "python")),
        backlog=300_000,
    ),
    "",
    first=5000,
)
# It stores results slowly until its buffer of finished jobs is full, which takes longer the more jobs run at once.
CHASQUIMQ_KEEPING_RESULTS = replace(keeping_results(CHASQUIMQ), first=2000, warm_up=2)

ENTRANTS = {
    "coroutines": COROUTINES,
    "coroutines-results": COROUTINES_KEEPING_RESULTS,
    "threads": THREADS,
    "chasquimq": CHASQUIMQ,
    "chasquimq-results": CHASQUIMQ_KEEPING_RESULTS,
    "bullmq": BULLMQ,
    "taskiq": TASKIQ,
    "saq": SAQ,
    "dramatiq": DRAMATIQ,
    "celery-threads": CELERY_THREADS,
    "celery-gevent": CELERY_GEVENT,
}
THREADED_PEERS = [DRAMATIQ, CELERY_THREADS, CELERY_GEVENT]
PYTHON_PEERS = [TASKIQ, SAQ, *THREADED_PEERS]
NODE_PEERS = [BULLMQ] if peers.NODE_PEERS else []
RUST_PEERS = [CHASQUIMQ] if peers.RUST_PEERS else []
RUST_KEEPING_RESULTS = [CHASQUIMQ_KEEPING_RESULTS] if peers.RUST_PEERS else []
