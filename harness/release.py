"""Earlier releases, installed beside the working tree."""

import subprocess
import sys
import tempfile
from pathlib import Path

COMMITS = {1: "68d43c2", 2: "b87e569"}  # By stored format.
COMMIT = COMMITS[2]  # The last release.

_ROOT = Path(__file__).resolve().parents[1]


def folder_of(commit: str) -> Path:
    return _ROOT / ".tools" / "releases" / f"{commit}-{sys.implementation.cache_tag}"


FOLDER = folder_of(COMMIT)


def install(commit: str = COMMIT) -> None:
    """Afterwards a process with its folder on PYTHONPATH runs that release, on this interpreter and its packages."""
    folder = folder_of(commit)
    if (folder / "installed").exists():
        return
    print(f"Installing commit {commit} in {folder}", file=sys.stderr)
    archive = subprocess.run(["git", "archive", commit], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"This clone lacks commit {commit}. Run `git fetch --unshallow`, then run this again.")
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", "--no-deps", "--upgrade", "--target", folder, source], check=True)
    (folder / "installed").touch()


if __name__ == "__main__":
    for each in COMMITS.values():
        install(each)
