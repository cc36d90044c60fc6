"""One environment for each peer, since their pins conflict."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contenders.contender import LIBRARIES, Command, Contender, peer_folder, peer_program

PIP_INSTALL = ["-m", "pip", "--disable-pip-version-check", "--quiet", "install"]
NPM_INSTALL = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel", "error"]


def install(contender: Contender) -> None:
    """Delete a peer's folder to get its newest release."""
    if packages := contender.requirements:
        folder = peer_folder(packages[0])
        venv = [sys.executable, "-m", "venv", "--clear", str(folder)]
        install_once(folder, packages, venv, [peer_program(packages[0], "python"), *PIP_INSTALL, *packages])
    if packages := contender.node_packages:
        folder = peer_folder(packages[0])
        install_once(folder, packages, [*NPM_INSTALL, "--prefix", str(folder), *packages])
    if packages := contender.libraries:
        pip = [sys.executable, *PIP_INSTALL, "--upgrade", "--target", str(LIBRARIES)]
        install_once(LIBRARIES, packages, [*pip, *packages])


def install_once(folder: Path, packages: Sequence[str], *commands: Command) -> None:
    receipt = folder / "installed.txt"
    wanted = "\n".join([sys.version, *packages])
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {', '.join(packages)} in {folder}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    for command in commands:
        subprocess.run(command, check=True)
    receipt.write_text(wanted)


def installed_version(peer: Contender) -> str:
    if peer.node_packages:
        package = peer.node_packages[0]
        return str(
            json.loads((peer_folder(package) / "node_modules" / package / "package.json").read_text())["version"]
        )
    script = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
    command = [peer_program(peer.requirements[0], "python"), "-c", script, peer.requirements[0]]
    return subprocess.check_output(command, text=True).strip()
