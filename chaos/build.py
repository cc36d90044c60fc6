"""The build under test: a copy of the installed package, into which a bug may be patched to test the checker."""

import shutil
from pathlib import Path

import forkfetch

# For each mutant: a file of the package, text that occurs once in it, and what replaces that.
MUTANTS = {
    "ack-before-running": [
        ("store/lua/workers/exchange.lua", "jobs[count] = job", 'jobs[count] = job call("LREM", list, "1", job)'),
    ],
    # The originals stay on their working list until that is deleted.
    "requeue-by-copying": [
        ("store/lua/lib/moves.lua", "has_left = take_out(", 'has_left = move.to == "front" or take_out('),
        ("store/lua/workers/close_session.lua", 'call("EXISTS", list.key) == 1', 'call("DEL", list.key) < 0'),
        ("store/lua/masters/unregister.lua", 'call("EXISTS", list) == 1', 'call("DEL", list) < 0'),
    ],
    # Its payload then claims all the crashes that a burial takes.
    "bury-at-first-crash": [
        ("runtime/policy.py", "if seen and crashes + 1 >= max_crashes:", "if (crashes := max_crashes - 1) >= 0:"),
    ],
    "crashed-to-the-back": [
        ("runtime/policy.py", '"schedule" if crashes else "front"', '"schedule" if crashes else "back"'),
    ],
    "give-back-in-reverse": [
        (
            "store/lua/lib/moves.lua",
            "for position, move in ipairs(moves) do",
            "for position = #moves, 1, -1 do local move = moves[position]",
        ),
    ],
    # The rest are in workers that run many jobs at once.
    "restart-on-reconnecting": [
        (
            "worker/concurrent/sender.py",
            "if isinstance(error, Refused) and not isinstance(error, Unavailable):",
            "if True:",
        ),
        ("store/lua/workers/resume_session.lua", "if running[hash] < 0 then", "if true then"),
    ],
    "bury-the-neighbours": [
        ("runtime/runs_cleanup.py", "self.max_crashes, seen=seen", "1, seen=True"),
    ],
    "free-permits-at-start": [
        ("store/lua/workers/exchange_many.lua", "  return verdict", "  release_permits(wanted.holder) return verdict"),
    ],
}
# For the soak.
LEAKS = {
    "task-for-each-fetch": [
        (
            "worker/concurrent/dispatcher.py",
            "self._jobs_started += len(jobs)",
            "self._jobs_started += len(jobs); import asyncio; self._common.loop.create_task(asyncio.sleep(1e6))",
        ),
    ],
}


def make(folder: Path, mutant: str | None) -> None:
    """Afterwards `folder` is fit for PYTHONPATH."""
    package = shutil.copytree(Path(forkfetch.__file__).parent, folder / "forkfetch")
    for name, old, new in (MUTANTS | LEAKS)[mutant] if mutant else ():
        source = (package / name).read_text()
        if source.count(old) != 1:
            raise RuntimeError(f"The mutant {mutant} needs {old!r} once in {name}. Update it in {__file__}.")
        (package / name).write_text(source.replace(old, new))
