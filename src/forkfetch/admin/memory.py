"""The doctor's check of Redis's memory: how full it is, what fills it, and how to free that."""

from collections.abc import Iterator

from forkfetch.admin.finding import Finding
from forkfetch.admin.queries import memory_use
from forkfetch.admin.queries.memory_use import Kind
from forkfetch.protocol import room, server
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, Unavailable

_NEARLY_FULL = 0.9
_PAUSED_FROM = 0.25  # Of the allowance, as in room.lua.
_WORTH_NAMING = 0.1  # Of all the data.
_KEYS_READ, _KEYS_READ_IN_FULL = 2000, 50_000

_NAMES_AND_REMEDIES: dict[Kind, tuple[str, str]] = {
    "queued": (
        "Queued jobs",
        "If `forkfetchctl status` shows their queues standing still, their runs need more room than is left. "
        "`forkfetchctl delete --state queued --queue QUEUE --all` deletes a queue's jobs.",
    ),
    "waiting": ("Jobs that wait on limits", "Raise the limits, or run `forkfetchctl delete --state waiting --all`."),
    "scheduled": ("Scheduled jobs", "They leave when due, or by `forkfetchctl delete --state scheduled --all`."),
    "retrying": (
        "Jobs that wait for a retry",
        "Mend what `forkfetchctl errors --state retrying` shows, and run `forkfetchctl retry --state retrying --all`.",
    ),
    "dead": ("Dead jobs", "Run `forkfetchctl retry --state dead --all`, or the same with `delete`."),
    "results": (
        "Jobs' results",
        "Each leaves after its result_ttl. `forkfetchctl doctor --delete-results` deletes them all now.",
    ),
    "batches": (
        "Batches and their results",
        "`forkfetchctl batches ID --delete` frees one that has ended, and `--cancel` ends one that is open.",
    ),
    "records": ("Records and checkpoints", "Each leaves with its job, whether that is waiting or dead."),
    "locks": ("Unique locks", "Each leaves with its job or after its ttl. `forkfetchctl locks` lists and frees them."),
    "history": ("The history's counts", "They grow with the number of job names."),
    "others": ("Other keys", "They belong to another namespace, database or program."),
}


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"


def _causes(connection: Connection, facts: dict[str, str], most_keys: int) -> Iterator[str]:
    try:
        sizes = memory_use.by_kind(connection, most_keys)
    except Unavailable:
        raise
    except Refused as error:
        yield f"Redis would not say what fills it ({error}). `forkfetchctl status` counts the jobs in each state."
        return
    of_scripts = int(facts.get("used_memory_lua", 0))  # Some releases count the garbage of scripts as data.
    unexplained = int(facts.get("used_memory_dataset", 0)) - of_scripts - sizes.total()
    if unexplained > sizes.total():  # Less may be the error of the estimates.
        sizes["others"] = unexplained
    for kind, size in sizes.most_common():
        if size >= max(_WORTH_NAMING * sizes.total(), 2**19):
            name, remedy = _NAMES_AND_REMEDIES[kind]
            yield f"{name} take about {_megabytes(size)}. {remedy}"


def examine(connection: Connection, facts: dict[str, str], scans_keys: bool) -> Iterator[Finding]:
    if not facts:
        return
    used, most = server.memory(facts)
    usage = f"Redis uses {_megabytes(used)}" + (f" of {_megabytes(most)}." if most else ", with no maxmemory.")
    if not most or used < _NEARLY_FULL * most:
        yield Finding("memory", "ok", usage)
        return
    if used < most:
        effect = "Once it is full, it refuses producers' new jobs."
    else:
        effect = (
            f"It refuses producers' new jobs. Workers may pass maxmemory by {_megabytes(room.allowance(most))}, "
            "and pause as they near that."
        )
        if used >= most + _PAUSED_FROM * room.allowance(most):
            effect += " They are near it now, so jobs that enqueue, fail or keep results may be waiting for room."
    messages = [f"{usage} {effect} Free some room, or raise maxmemory."]
    messages += _causes(connection, facts, _KEYS_READ_IN_FULL if scans_keys else _KEYS_READ)
    for message in messages:
        yield Finding("memory", "problem" if used >= most else "warning", message)
