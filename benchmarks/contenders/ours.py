"""forkfetch through its real command, on default settings but for the flags that a measure names."""

import sys
from pathlib import Path

from benchmarks.contenders.contender import Command, Contender, producer

PROGRAM = str(Path(sys.executable).with_name("forkfetch"))


def forkfetch(variant: str = "", *flags: str, app: str = "forkfetch_app", backlog: int = 300_000) -> Contender:
    def workers(count: int, url: str) -> list[Command]:
        return [[PROGRAM, "--workers", str(count), "--redis-url", url, *flags, f"benchmarks.apps.{app}"]]

    name = f"forkfetch, {variant}" if variant else "forkfetch"
    return Contender(name, " ".join(flags) or "defaults", workers, producer(app), backlog, "send_many")


FORKFETCH = forkfetch()
