"""forkfetch through its real command, on default settings but for the flags that a measure names."""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders.contender import DJANGO_PROJECT, Command, Contender, producer, with_options
from harness import release

PROGRAM = str(Path(sys.executable).with_name("forkfetch"))


def forkfetch(variant: str = "", *flags: str, app: str = "forkfetch_app", backlog: int = 300_000) -> Contender:
    def workers(count: int, url: str) -> list[Command]:
        return [[PROGRAM, "--workers", str(count), "--redis-url", url, *flags, f"benchmarks.apps.{app}"]]

    name = f"forkfetch, {variant}" if variant else "forkfetch"
    return Contender(name, " ".join(flags) or "defaults", workers, producer(app), backlog, "send_many")


def using(options: str, *flags: str, backlog: int) -> Contender:
    return with_options(forkfetch(" ".join(flags), *flags, app="forkfetch_options_app", backlog=backlog), options)


def as_released(ours: Contender) -> Contender:
    return replace(ours, name=f"{ours.name}, at {release.COMMIT}", env={**ours.env, "PYTHONPATH": str(release.FOLDER)})


FORKFETCH = forkfetch()
ONE_AT_A_TIME = forkfetch("prefetch 1", "--prefetch", "1", backlog=25_000)
KEEPING_RESULTS = using("result", backlog=150_000)
WORKFLOWS = replace(forkfetch("workflows", app="forkfetch_workflows_app"), fills_with="fan_out")

UNDER_DJANGO = Contender(
    "forkfetch, under Django",
    "manage.py forkfetch",
    lambda count, url: [[sys.executable, "-m", "django", "forkfetch", "--workers", str(count)]],
    producer("forkfetch_django_app"),
    backlog=120_000,
    fills_with="send_many",
    env={**DJANGO_PROJECT, "BENCH_DJANGO_APPS": "forkfetch.django"},
)
