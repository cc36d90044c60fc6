"""The build under test: a copy of the installed package, into which a bug may be patched to test the checker."""

import shutil
from pathlib import Path

import forkfetch

_PACKAGE = Path(forkfetch.__file__).parent
_EXCHANGE, _JOBS = "protocol/lua/scripts/exchange.lua", "protocol/lua/scripts/jobs.lua"
_BATCHES, _ENQUEUEING = "protocol/lua/features/batches.lua", "protocol/lua/features/enqueueing.lua"
_ENDINGS = "protocol/lua/core/endings.lua"

# For each mutant: a file of the package, text that occurs once in it, and what replaces that.
MUTANTS = {
    "ack-before-running": [(_EXCHANGE, "jobs[count], bytes =", 'call("LREM", list, "1", job) jobs[count], bytes =')],
    # The originals stay on their working list until that is deleted.
    "requeue-by-copying": [
        ("protocol/lua/core/moves.lua", "has_left = take_out(", 'has_left = move.to == "front" or take_out('),
        ("protocol/lua/scripts/sessions.lua", 'call("EXISTS", list[1]) == 1', 'call("DEL", list[1]) < 0'),
        ("protocol/lua/scripts/masters.lua", 'call("EXISTS", list) == 1', 'call("DEL", list) < 0'),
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
            _JOBS,
            "for position, move in ipairs(request.moves) do",
            "for position = #request.moves, 1, -1 do local move = request.moves[position]",
        ),
    ],
    "expiry-ignored": [(_ENQUEUEING, "return start_by and", "return false and")],
    "tick-not-claimed": [("protocol/lua/features/ticks.lua", '"last", exact(job.tick)', '"unread", exact(job.tick)')],
    "no-allowance": [("worker/process.py", "room.worker = ", "room.unread = ")],
    # The next three are in workers that run many jobs at once.
    "restart-on-reconnecting": [
        ("protocol/session_client.py", "except Refused as error:", "except Exception:"),
        ("protocol/session_client.py", "= isinstance(error, Unavailable)", "= False"),
        ("worker/concurrent/dispatcher.py", "(connection, (), kept, holders)", "(connection, (), (), holders)"),
    ],
    "bury-the-neighbours": [("protocol/cleanup.py", "crash, seen=seen", "Crash(crash.cause, 1), seen=True")],
    "free-permits-at-start": [
        (
            "protocol/lua/features/admission.lua",
            "  new_holders = {}\nend",
            '  for _, each in ipairs(new_holders) do require("limits").free(session, { each.serial }) end\n'
            "  new_holders = {}\nend",
        ),
    ],
    # And these are in workflows.
    "callback-one-member-early": [(_BATCHES, "if pending == 0 then", "if pending <= 1 then")],
    "no-callback-on-failure": [(_BATCHES, "  if callback then", '  if callback and state == "succeeded" then')],
    "callback-twice": [(_BATCHES, "  if callback then", "  if callback then batches.enqueue_entry(callback)")],
    "then-despite-failures": [(_BATCHES, 'failed ~= "0" and "failed" or', "")],
    "chain-goes-on": [(_BATCHES, "elseif not about(id).is_broken then", "elseif true then")],
    "add-on-failure": [
        (
            "worker/outcomes.py",
            "answer = self._driver.move(decision.move)",
            "decision.move.how.adds = run.additions and additions.hand_over(run); "
            "answer = self._driver.move(decision.move)",
        ),
        (
            "protocol/lua/core/moves.lua",
            "  if is_ending and source.kind ==",
            '  if move.adds and move.status ~= "succeeded" then local releasing = require("releasing")\n'
            "  releasing.count_additions(move.adds) releasing.release_additions(move.adds, job.jid) end\n"
            "  if is_ending and source.kind ==",
        ),
    ],
    "duplicate-skipped": [(_BATCHES, 'if original and not call("ZSCORE"', 'if false and not call("ZSCORE"')],
    "checkpoint-without-additions": [("api/checkpoints.py", "and run.additions.unsent:", "and False:")],
    "added-again": [("producer/additions.py", "if earlier.get(member.digest):", "if False:")],
    "forget-names": [(_ENQUEUEING, "if options.is_named and", "if false and")],
    "retry-drops-checkpoint": [
        (
            "protocol/lua/core/records.lua",
            "  write(put_in(record, place))",
            '  write(put_in(record, place)) if place.kind == "retry" then call("DEL", $CHECKPOINT .. record.jid) end',
        ),
    ],
    "replaced-run-stores": [(_JOBS, 'not call("LPOS", list.key, text)', "not records.of(job)")],
    "cancel-spares-retries": [
        (_ENDINGS, 'call("HEXISTS", $CANCELLING, jid) == 1', 'call("HDEL", $CANCELLING, jid) < 0'),
    ],
    "cancel-never-arrives": [("housekeeper/cancels.py", ".cancel(hashes)", ".cancel(set())")],
    "deaths-unheard": [(_ENDINGS, 'if hooks == "all" or', 'if ending.status == "dead" then elseif hooks == "all" or')],
    "record-kept": [(_BATCHES, 'call("PEXPIRE", $BATCH .. id, base.milliseconds(math.max(ttl, RECORD_SECONDS)))', "")],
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
