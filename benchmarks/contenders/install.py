"""One environment for each Python peer, since their pins conflict."""

import subprocess
import sys

from benchmarks.contenders.contender import Contender, peer_folder, peer_program


def install(peer: Contender) -> None:
    """Delete a peer's folder to get its newest release."""
    package = peer.requirements[0]
    folder = peer_folder(package)
    receipt = folder / "installed.txt"
    wanted = "\n".join([sys.version, *peer.requirements])
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {peer.name} in {folder}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    pip = [peer_program(package, "python"), "-m", "pip", "--disable-pip-version-check", "--quiet"]
    subprocess.run([*pip, "install", *peer.requirements], check=True)
    receipt.write_text(wanted)


def installed_version(peer: Contender) -> str:
    script = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
    command = [peer_program(peer.requirements[0], "python"), "-c", script, peer.requirements[0]]
    return subprocess.check_output(command, text=True).strip()
