"""The build under test: a copy of the installed package, into which a bug may be patched to test the checker."""

import shutil
from pathlib import Path

import forkfetch

# For each mutant: a file, text that occurs once in it, and what replaces that.
MUTANTS = {
    "ack-before-running": [
        ("store/lua/fetch.lua", "jobs[count] = job", 'jobs[count] = job call("LREM", list, "1", job)'),
    ],
    # The originals stay on their working list until that is deleted.
    "requeue-by-copying": [
        ("store/lua/move.lua", "remove(move.source, old)", 'if move.to ~= "front" then remove(move.source, old) end'),
        ("store/lua/close_session.lua", 'redis.call("EXISTS", ARGV[at]) == 1', 'redis.call("DEL", ARGV[at]) < 0'),
        ("store/lua/unregister.lua", 'redis.call("EXISTS", list) == 1', 'redis.call("DEL", list) < 0'),
    ],
}


def make(folder: Path, mutant: str | None) -> None:
    """Afterwards `folder` is fit for PYTHONPATH."""
    package = shutil.copytree(Path(forkfetch.__file__).parent, folder / "forkfetch")
    for name, old, new in MUTANTS[mutant] if mutant else ():
        source = (package / name).read_text()
        if source.count(old) != 1:
            raise RuntimeError(f"The mutant {mutant} needs {old!r} once in {name}. Update it in {__file__}.")
        (package / name).write_text(source.replace(old, new))
