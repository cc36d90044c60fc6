"""The build under test: a copy of the installed package, into which a bug may be patched to test the checker."""

import shutil
from pathlib import Path

import forkfetch

_PACKAGE = Path(forkfetch.__file__).parent
_BATCHES, _MOVES = "protocol/lua/lib/batches.lua", "protocol/lua/lib/moves.lua"

# For each mutant: a file of the package, text that occurs once in it, and what replaces that.
MUTANTS = {
    "ack-before-running": [
        ("protocol/lua/workers/exchange.lua", "jobs[count] = job", 'jobs[count] = job call("LREM", list, "1", job)'),
    ],
    # The originals stay on their working list until that is deleted.
    "requeue-by-copying": [
        (_MOVES, "has_left = take_out(", 'has_left = move.to == "front" or take_out('),
        ("protocol/lua/workers/close_session.lua", 'call("EXISTS", list.key) == 1', 'call("DEL", list.key) < 0'),
        ("protocol/lua/masters/unregister.lua", 'call("EXISTS", list) == 1', 'call("DEL", list) < 0'),
    ],
    # Its payload then claims all the crashes that a burial takes.
    "bury-at-first-crash": [
        ("protocol/policy.py", "if seen and crashes + 1 >= max_crashes:", "if (crashes := max_crashes - 1) >= 0:"),
    ],
    "crashed-to-the-back": [
        ("protocol/policy.py", '"schedule" if crashes else "front"', '"schedule" if crashes else "back"'),
    ],
    "give-back-in-reverse": [
        (
            _MOVES,
            "for position, move in ipairs(moves) do",
            "for position = #moves, 1, -1 do local move = moves[position]",
        ),
    ],
    "expiry-ignored": [("protocol/lua/lib/new_jobs.lua", "return start_by and", "return false and")],
    "tick-not-claimed": [("protocol/lua/lib/ticks.lua", '"last", exact(job.tick)', '"unread", exact(job.tick)')],
    # The rest are in workers that run many jobs at once.
    "restart-on-reconnecting": [
        (
            "worker/concurrent/sender.py",
            "if isinstance(error, Refused) and not isinstance(error, Unavailable):",
            "if True:",
        ),
        ("protocol/lua/workers/resume_session.lua", "if running[hash] < 0 then", "if true then"),
    ],
    "bury-the-neighbours": [
        ("protocol/runs_cleanup.py", "self.max_crashes, seen=seen", "1, seen=True"),
    ],
    "free-permits-at-start": [
        (
            "protocol/lua/workers/exchange_many.lua",
            "  return verdict",
            "  release_permits(wanted.holder) return verdict",
        ),
    ],
    # And these are in workflows.
    "callback-one-member-early": [(_BATCHES, "if pending == 0 then", "if pending <= 1 then")],
    "no-callback-on-failure": [(_BATCHES, "  if callback then", '  if callback and state == "succeeded" then')],
    "callback-twice": [
        (_BATCHES, "job.callback_of = id", "job.callback_of = id enqueue_entry(job, text, rejected)"),
    ],
    "then-despite-failures": [(_BATCHES, 'failed ~= "0" and "failed" or', "")],
    "chain-goes-on": [(_BATCHES, "if is_broken then", "if false then")],
    "add-on-failure": [
        (
            "worker/outcomes.py",
            "answer = self._holder.move(decision.move)",
            "decision.move.how.adds = run.additions and additions.set_aside(run); "
            "answer = self._holder.move(decision.move)",
        ),
        (_MOVES, "elseif move.adds then", "end if move.adds then"),
    ],
    "forget-names": [("protocol/lua/lib/new_jobs.lua", "if job.is_named and (", "if false and (")],
    "retry-drops-checkpoint": [
        (
            "protocol/lua/lib/index.lua",
            'call("ZADD", $CHECKPOINTS, "XX", exact(now()), jid)',
            'call("DEL", $CHECKPOINT .. jid)',
        ),
    ],
    "replaced-run-stores": [("protocol/lua/jobs/checkpoint.lua", 'not call("LPOS", request.list, ARGV[2])', "false")],
    "cancel-spares-retries": [
        ("protocol/lua/lib/cancel_marks.lua", "== 1 and CANCELLING", '== 1 and call("HDEL", $CANCELLING, jid) and nil'),
    ],
    "cancel-never-arrives": [("housekeeper/cancels.py", ".cancel(hashes)", ".cancel(set())")],
    "deaths-unheard": [
        ("protocol/lua/lib/notices.lua", 'if heard == "all" or', 'if outcome == "dead" then elseif heard == "all" or')
    ],
    "record-kept": [(_BATCHES, 'call("EXPIRE", $BATCH .. id, whole(RECORD_SECONDS))', "")],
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


def patched(mutant: str) -> dict[str, str]:
    """The new text of each file that it changes."""
    sources: dict[str, str] = {}
    for name, old, new in (MUTANTS | LEAKS)[mutant]:
        source = sources.get(name) or (_PACKAGE / name).read_text()
        if source.count(old) != 1:
            raise RuntimeError(f"The mutant {mutant} needs {old!r} once in {name}. Update it in {__file__}.")
        sources[name] = source.replace(old, new)
    return sources


def make(folder: Path, mutant: str | None) -> None:
    """Afterwards `folder` is fit for PYTHONPATH."""
    package = shutil.copytree(_PACKAGE, folder / "forkfetch")
    for name, source in (patched(mutant) if mutant else {}).items():
        (package / name).write_text(source)
