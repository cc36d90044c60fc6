"""What the benchmark needs to know about a job system."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS_FOLDER = ROOT / ".tools" / "peers"
LIBRARIES = PEERS_FOLDER / "libraries"
DJANGO_PROJECT = {"DJANGO_SETTINGS_MODULE": "benchmarks.apps.django_settings"}

Command = list[str]


@dataclass(frozen=True)
class Contender:
    name: str
    settings: str  # In words, for the report.
    workers: Callable[[int, str], list[Command]]  # Given a number of workers and Redis's URL.
    producer: Command
    backlog: int  # Jobs enough for about a second of draining. It sets how long a trial takes, not its rate.
    fills_with: str = "send"  # The app's function that builds a backlog.
    env: Mapping[str, str] = field(default_factory=dict)
    requirements: tuple[str, ...] = ()  # For an environment of its own; the first is the peer, and names it.
    node_packages: tuple[str, ...] = ()  # The same, from npm.
    libraries: tuple[str, ...] = ()  # What an app of ours needs beyond the project's environment. They go in LIBRARIES.

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("forkfetch")

    @property
    def keeps_results(self) -> bool:
        return "result" in self.env.get("BENCH_OPTIONS", "").split()


def with_options(contender: Contender, options: str) -> Contender:
    """Its app reads them from the environment."""
    return replace(contender, name=f"{contender.name}, {options}", env={**contender.env, "BENCH_OPTIONS": options})


def producer(app: str, python: str = sys.executable) -> Command:
    return [python, "-m", "benchmarks.apps.producer", f"benchmarks.apps.{app}"]


def peer_folder(name: str) -> Path:
    return PEERS_FOLDER / name


def peer_program(name: str, program: str) -> str:
    return str(peer_folder(name) / "bin" / program)
