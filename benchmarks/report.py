"""The tables on the terminal, and the JSON behind them."""

import os
import platform
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, astuple
from datetime import datetime, timezone
from importlib.metadata import distributions
from typing import Any

from benchmarks.contenders.contender import Contender
from benchmarks.contenders.install import installed_version
from benchmarks.contenders.peers import SIDEKIQ
from benchmarks.processes import read
from benchmarks.results import Results
from benchmarks.rows import Outcome, with_range
from benchmarks.trials import Mode
from harness.servers import server_binary


def table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in ruled)


def outcomes_table(outcomes: list[Outcome]) -> str:
    return table([("measure", "figure", "target", "verdict"), *map(astuple, outcomes)])


def spread_table(results: Results) -> str:
    """Each trial's first reading. The JSON has the others."""
    lines = [("trial", "median (least to most)", "runs")]
    for name, readings in results.samples.items():
        unit, values = next(iter(readings.items()))
        lines.append((name, with_range(values, f" {unit}"), str(len(values))))
    return table(lines)


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def machine() -> dict[str, Any]:
    model = read("/proc/cpuinfo").partition("model name")[2].partition("\n")[0].strip("\t :")
    return {
        "cpu": model or platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "redis": output_of(server_binary(), "--version").partition(" sha=")[0],
        "forkfetch": next((found.version for found in distributions(name="forkfetch")), None),
    }


def describe(contender: Contender) -> dict[str, str]:
    described = {"settings": contender.settings}
    if contender.requirements or contender.node_packages:
        described["version"] = installed_version(contender)
    elif contender is SIDEKIQ:
        described["version"] = output_of("ruby", "-rsidekiq/version", "-e", "puts Sidekiq::VERSION")
    return described


def summary(values: list[float]) -> dict[str, Any]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values), "samples": values}


def document(mode: Mode, contenders: list[Contender], results: Results, outcomes: list[Outcome]) -> dict[str, Any]:
    return {
        "finished": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "mode": asdict(mode),
        "machine": machine(),
        "contenders": {contender.name: describe(contender) for contender in contenders},
        "outcomes": [asdict(outcome) for outcome in outcomes],
        "trials": {
            name: {unit: summary(values) for unit, values in readings.items()}
            for name, readings in results.samples.items()
        },
        "failures": results.failures,
    }
