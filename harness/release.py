"""The last release, installed beside the working tree."""

import subprocess
import sys
import tempfile
from pathlib import Path

COMMIT = "68d43c2"  # Stored format 1.

_ROOT = Path(__file__).resolve().parents[1]
FOLDER = _ROOT / ".tools" / "releases" / f"{COMMIT}-{sys.implementation.cache_tag}"


def install() -> None:
    """Afterwards a process with FOLDER on its PYTHONPATH runs that release, on this interpreter and its packages."""
    if (FOLDER / "installed").exists():
        return
    print(f"Installing commit {COMMIT} in {FOLDER}", file=sys.stderr)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"This clone lacks commit {COMMIT}. Run `git fetch --unshallow`, then run this again.")
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", "--no-deps", "--upgrade", "--target", FOLDER, source], check=True)
    (FOLDER / "installed").touch()


if __name__ == "__main__":
    install()
