"""The build under test: a copy of the installed package, into which a bug may be patched to test the checker."""

import shutil
from pathlib import Path

import forkfetch

# For each mutant: a Lua script, text that occurs once in it, and what replaces that.
MUTANTS = {
    "ack-before-running": [
        ("workers/exchange.lua", "jobs[count] = job", 'jobs[count] = job call("LREM", list, "1", job)'),
    ],
    # The originals stay on their working list until that is deleted.
    "requeue-by-copying": [
        (
            "lib/moves.lua",
            "if not remove(source, old)",
            'if move.to ~= "front" and not remove(source, old)',
        ),
        (
            "workers/close_session.lua",
            'redis.call("EXISTS", list.key) == 1',
            'redis.call("DEL", list.key) < 0',
        ),
        ("masters/unregister.lua", 'redis.call("EXISTS", list) == 1', 'redis.call("DEL", list) < 0'),
    ],
}


def make(folder: Path, mutant: str | None) -> None:
    """Afterwards `folder` is fit for PYTHONPATH."""
    scripts = shutil.copytree(Path(forkfetch.__file__).parent, folder / "forkfetch") / "store" / "lua"
    for name, old, new in MUTANTS[mutant] if mutant else ():
        source = (scripts / name).read_text()
        if source.count(old) != 1:
            raise RuntimeError(f"The mutant {mutant} needs {old!r} once in {name}. Update it in {__file__}.")
        (scripts / name).write_text(source.replace(old, new))
