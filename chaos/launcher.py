"""Starts processes on the build under test, with the journal and their logs in one folder."""

import os
from pathlib import Path

from chaos import build
from harness.fleet import MasterProcess, clean_environment


class Launcher:
    def __init__(self, folder: Path, mutant: str | None = None) -> None:
        self.folder = folder
        self.journal = folder / "journal"
        self._started: list[MasterProcess] = []
        build.make(folder / "build", mutant)

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.kill_tree()

    def start(self, role: str, number: int, url: str, *command: object, far: bool = False) -> MasterProcess:
        environment = clean_environment(
            PYTHONPATH=os.pathsep.join([str(self.folder / "build"), str(Path(__file__).parent.parent)]),
            REDIS_URL=url,
            CHAOS_JOURNAL=str(self.journal),
            CHAOS_WRITER=str(number),
            CHAOS_FAR="yes" if far else "",
        )
        log = self.folder / f"{role}-{number}.log"
        self._started.append(MasterProcess(list(map(str, command)), cwd=self.folder, log=log, env=environment))
        return self._started[-1]
