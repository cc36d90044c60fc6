"""The peers at their best fair settings: results off unless stated, logging at WARNING, hiredis installed."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial

from benchmarks.contenders.contender import (
    DJANGO_PROJECT,
    ROOT,
    Command,
    Contender,
    peer_folder,
    peer_program,
    producer,
    with_options,
)

SIDEKIQ_APP = str(ROOT / "benchmarks" / "apps" / "sidekiq_app.rb")
BULLMQ_APP = str(ROOT / "benchmarks" / "apps" / "bullmq_app.js")


def taskiq(count: int, url: str) -> list[Command]:
    flags = f"--workers {count} --log-level WARNING".split()
    return [[peer_program("taskiq", "taskiq"), "worker", "benchmarks.apps.taskiq_app:broker", *flags]]


def dramatiq(count: int, url: str) -> list[Command]:
    flags = f"--processes {count} --threads 1 --skip-logging".split()
    return [[peer_program("dramatiq", "dramatiq"), "benchmarks.apps.dramatiq_app", *flags]]


def huey(count: int, url: str) -> list[Command]:
    flags = f"--workers {count} --worker-type process --quiet --no-periodic".split()
    return [[peer_program("huey", "huey_consumer"), "benchmarks.apps.huey_app.huey", *flags]]


def celery_worker(*flags: str, app: str = "benchmarks.apps.celery_app") -> Command:
    quiet = ["--loglevel", "WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    return [peer_program("celery", "celery"), "--app", app, "worker", *quiet, *flags]


def celery_prefork(count: int, url: str) -> list[Command]:
    return [celery_worker("--concurrency", str(count))]


def celery(count: int, url: str) -> list[Command]:
    # Solo workers are the faster, and a prefork pool the smaller. Only memory is measured with more than two.
    if count > 2:
        return celery_prefork(count, url)
    return [celery_worker("--pool", "solo", "--hostname", f"solo{index}") for index in range(count)]


def celery_for_chords(count: int, url: str) -> list[Command]:
    app = "benchmarks.apps.celery_chord_app"
    return [celery_worker("--pool", "solo", "--hostname", f"solo{index}", app=app) for index in range(count)]


def rq(count: int, url: str) -> list[Command]:
    flags = f"--num-workers {count} --worker-class rq.worker.SimpleWorker --logging-level WARNING".split()
    return [[peer_program("rq", "rq"), "worker-pool", "--url", url, *flags]]


def sidekiq(count: int, url: str) -> list[Command]:
    threads = "1" if count > 2 else "5"  # For memory, each process runs one job, as the other peers' do.
    return [["sidekiq", "--require", SIDEKIQ_APP, "--concurrency", threads, "--environment", "production"]] * count


def chasquimq(count: int, url: str, at_once: int) -> list[Command]:
    jobs = "1" if count > 2 else str(at_once)  # For memory, each process runs one job.
    return [[peer_program("chasquimq", "python"), "-m", "benchmarks.apps.chasquimq_app", jobs]] * count


def redis_is_at_least(major: int, minor: int) -> bool:
    if not shutil.which("redis-server"):
        return False
    found = re.match(r"Redis server v=(\d+)\.(\d+)", subprocess.check_output(["redis-server", "--version"], text=True))
    return found is not None and (int(found[1]), int(found[2])) >= (major, minor)


def ruby_has_yjit() -> bool:
    probe = ["ruby", "--yjit", "-e", "exit RubyVM::YJIT.enabled?"]
    return bool(shutil.which("ruby")) and subprocess.run(probe, capture_output=True).returncode == 0


CELERY = Contender(
    "Celery",
    "solo workers (prefork for memory), prefetch 100, no gossip, mingle or heartbeat",
    celery,
    producer("celery_app", peer_program("celery", "python")),
    backlog=2000,
    requirements=("celery", "kombu[redis]", "hiredis", "gevent", "django"),
)
# The default pool meets a crash differently: it acknowledges a job as it starts.
CELERY_PREFORK = replace(CELERY, name="Celery, prefork", settings="the default pool", workers=celery_prefork)
CELERY_UNDER_DJANGO = replace(CELERY, name="Celery, under Django", env=DJANGO_PROJECT)
CELERY_CHORD = replace(
    CELERY,
    name="Celery, chord",
    settings="Redis backend, results only for the join, solo workers, prefetch 100, no gossip, mingle or heartbeat",
    workers=celery_for_chords,
    producer=producer("celery_chord_app", peer_program("celery", "python")),
    fills_with="fan_out",
)

TASKIQ = Contender(
    "Taskiq",
    "RedisStreamBroker, async jobs, uvloop",
    taskiq,
    producer("taskiq_app", peer_program("taskiq", "python")),
    backlog=8000,
    requirements=("taskiq", "taskiq-redis", "uvloop", "hiredis", "aiohttp"),
)
DRAMATIQ = Contender(
    "Dramatiq",
    "1 thread a process, prefetch 1000",
    dramatiq,
    producer("dramatiq_app", peer_program("dramatiq", "python")),
    backlog=8000,
    env={"dramatiq_queue_prefetch": "1000"},
    requirements=("dramatiq", "redis", "hiredis"),
)

PYTHON_PEERS = [
    TASKIQ,
    DRAMATIQ,
    Contender(
        "Huey",
        "process workers",
        huey,
        producer("huey_app", peer_program("huey", "python")),
        backlog=6000,
        requirements=("huey", "redis", "hiredis"),
    ),
    CELERY,
    Contender(
        "RQ",
        "a pool of SimpleWorkers, which do not fork for each job",
        rq,
        producer("rq_app", peer_program("rq", "python")),
        backlog=250,
        requirements=("rq", "hiredis"),
    ),
]

SIDEKIQ = Contender(
    "Sidekiq",
    "5 threads a process, YJIT where Ruby has it",
    sidekiq,
    ["ruby", SIDEKIQ_APP],
    backlog=16_000,
    # Uncapped, Ruby 3.1's YJIT fills 256 MiB in every process.
    env={"RUBYOPT": "--yjit --yjit-exec-mem-size=8"} if ruby_has_yjit() else {},
)
RUBY_PEERS = [SIDEKIQ] if shutil.which("sidekiq") and shutil.which("ruby") else []

# Its engine is Rust, and its jobs are Python. docs/performance.md lists the settings that were tried.
CHASQUIMQ = Contender(
    "ChasquiMQ",
    "concurrency 4000, reads of 1024, uvloop, no events, delays or schedules",
    partial(chasquimq, at_once=4000),
    producer("chasquimq_app", peer_program("chasquimq", "python")),
    backlog=150_000,
    fills_with="send_many",
    requirements=("chasquimq", "uvloop", "aiohttp"),
)
CHASQUIMQ_KEEPING_RESULTS = replace(
    with_options(CHASQUIMQ, "result"),
    settings="concurrency 20, reads of 1024, uvloop, no events, delays or schedules",
    workers=partial(chasquimq, at_once=20),
    backlog=70_000,
)
RUST_PEERS = [CHASQUIMQ] if redis_is_at_least(8, 6) else []

PEERS = RUST_PEERS + PYTHON_PEERS + RUBY_PEERS
KEEPING_RESULTS = [with_options(replace(peer, backlog=peer.backlog // 2), "result") for peer in PYTHON_PEERS]
RUST_KEEPING_RESULTS = [CHASQUIMQ_KEEPING_RESULTS] if RUST_PEERS else []

BULLMQ = Contender(
    "BullMQ",
    "concurrency 100, ioredis, removeOnComplete, a short stream of events",
    lambda count, url: [["node", BULLMQ_APP]] * count,
    ["node", BULLMQ_APP],
    backlog=50_000,  # Node compiles as it runs.
    env={"NODE_PATH": str(peer_folder("bullmq") / "node_modules"), "BENCH_AT_ONCE": "100"},
    node_packages=("bullmq", "ioredis", "undici@7"),  # Undici 7 runs on Node 20.
)
NODE_PEERS = [BULLMQ] if shutil.which("node") and shutil.which("npm") else []
