"""Checks of what could lose or strand jobs."""

import contextlib
import statistics
import time
from collections.abc import Iterator

from forkfetch.admin import memory, sharing
from forkfetch.admin.finding import Finding
from forkfetch.admin.formatting import counted
from forkfetch.admin.overview import overview
from forkfetch.admin.queries import repairs
from forkfetch.protocol import problems, server, stats
from forkfetch.protocol.keys import FORMAT_NUMBER
from forkfetch.redis import Connection
from forkfetch.redis.errors import Misconfigured, Refused

_PINGS = 21
_SLOW_PING = 0.01
_MANY_DEAD = 10_000
_DAY = 86400
_MOST_BAD_JOBS = 5


def _persistence(facts: dict[str, str]) -> Finding:
    for field in ("aof_last_write_status", "rdb_last_bgsave_status"):
        if facts.get(field, "ok") != "ok":
            return Finding("persistence", "problem", f"Redis cannot write to its disk ({field}). See its log.")
    if facts.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "The append-only file is on.")
    risk = "so a crash of Redis loses every job since its last snapshot"
    return Finding("persistence", "warning", f"The append-only file is off, {risk}. Set appendonly to yes.")


def _of_server(facts: dict[str, str]) -> Iterator[Finding]:
    if not facts:
        unknown = "This server forbids INFO. Check with its provider that it never evicts keys, and that it persists."
        yield Finding("version", "warning", unknown)
        return
    product = "Valkey" if "valkey_version" in facts else "Redis"
    yield Finding("version", "ok", f"{product} {facts.get(f'{product.lower()}_version', 'of unknown version')}.")
    if facts.get("role", "master") != "master":
        yield Finding("role", "problem", "This is a replica, which takes no writes. Use the primary's URL.")
    risk = server.eviction_risk(facts)
    yield Finding("eviction", "problem" if risk else "ok", risk or "maxmemory-policy is noeviction.")
    yield _persistence(facts)


def _latency(connection: Connection) -> Finding:
    trips = []
    for _ in range(_PINGS):
        started = time.perf_counter()
        server.ping(connection)
        trips.append(time.perf_counter() - started)
    typical = statistics.median(trips)
    message = f"A round trip from here takes {typical * 1000:.2f} ms."
    if typical < _SLOW_PING:
        return Finding("latency", "ok", message)
    return Finding("latency", "warning", f"{message} Most jobs cost one, so run workers close to Redis.")


def _of_fleet(connection: Connection) -> Iterator[Finding]:
    state = overview(connection, in_full=False)
    if silent := [master.identity for master in state.masters if master.state == "silent"]:
        fate = f"Any running master recovers their {counted(state.recovering, 'job')}; start one if there is none."
        yield Finding("masters", "warning", f"No heartbeat from {', '.join(silent)}. {fate}")
    elif state.masters:
        yield Finding("masters", "ok", f"{counted(len(state.masters), 'master')}, none silent.")
    else:
        where = f" in the namespace {state.namespace!r}" if state.namespace else ""
        waiting = state.scheduled + state.retrying
        fate = f" {counted(waiting, 'job')} will not run when due." if waiting else ""
        yield Finding("masters", "warning", f"No master is running{where}.{fate}")
    if state.unserved:
        advice = "Start one that has them in --queues, or delete their jobs."
        yield Finding("queues", "problem", f"No master serves the jobs in: {', '.join(state.unserved)}. {advice}")
    else:
        yield Finding("queues", "ok", "Every queue that has jobs is served.")
    if paused := [queue.name for queue in state.queues if queue.paused]:
        yield Finding("pauses", "warning", f"Paused: {', '.join(paused)}. `forkfetchctl resume QUEUE` ends a pause.")
    if state.dead >= _MANY_DEAD:
        advice = "They take memory until you retry or delete them. `forkfetchctl errors --state dead` groups them."
        yield Finding("dead", "warning", f"The dead set has {counted(state.dead, 'job')}. {advice}")


def _format(connection: Connection) -> Iterator[Finding]:
    try:
        server.check_format(connection)
    except Misconfigured as error:
        yield Finding("format", "problem", str(error))
    else:
        yield Finding("format", "ok", f"The data is in format {FORMAT_NUMBER}.")


def _orphans(connection: Connection) -> Iterator[Finding]:
    if lists := repairs.unnamed_lists(connection):
        found = f"{counted(sum(lists.values()), 'job')} on {counted(len(lists), 'working list')} that no master owns"
        yield Finding("orphans", "problem", f"{found}. Run `forkfetchctl doctor --requeue-orphans`.")
    else:
        yield Finding("orphans", "ok", "Every working list belongs to a master.")


def _duties(connection: Connection) -> Iterator[Finding]:
    failing = [
        (each.identity, line)
        for each in stats.processes(connection, with_work=False)
        if each.entry
        for line in each.failing
    ]
    for identity, line in failing:
        yield Finding("duties", "problem", f"On {identity}, {line}")
    if not failing:
        yield Finding("duties", "ok", "No master reports a failing duty.")


def _bad_jobs(connection: Connection) -> Iterator[Finding]:
    since = time.time() - _DAY
    recent = [text for moment, text in problems.bad_jobs(connection) if moment > since]
    for text in recent[:_MOST_BAD_JOBS]:
        yield Finding("jobs", "warning", text)
    if len(recent) > _MOST_BAD_JOBS:
        yield Finding("jobs", "warning", "There were more. See the log, and `forkfetchctl jobs --state dead`.")


def _of_data(connection: Connection, scans_keys: bool) -> list[Finding]:
    served: set[str] = set()
    with contextlib.suppress(Refused):
        served.update(
            name for process in stats.processes(connection, with_work=False) for name in process.advert.queues
        )
    wrong = [Finding("keys", "problem", line) for line in problems.keys_of_wrong_type(connection, sorted(served))]
    findings = wrong or [Finding("keys", "ok", "Every queue and set has the right type.")]
    checks = _of_fleet, sharing.apps_on_one_queue, sharing.other_namespaces, _format, _duties, _bad_jobs, _orphans
    for check in checks:
        if not scans_keys and check in (sharing.other_namespaces, _orphans):
            continue
        try:
            findings += check(connection)
        except Refused as error:
            if not (wrong and "WRONGTYPE" in str(error)):  # Else this check needs a key that is named above.
                raise
    return findings


def examine(connection: Connection, *, scans_keys: bool = True) -> list[Finding]:
    """The checks for orphans and other namespaces go through every key, and are made only if it `scans_keys`."""
    try:
        is_primary = server.info(connection).get("role", "master") == "master"
        facts = server.check(connection) if is_primary else server.info(connection)
    except Misconfigured as error:
        return [Finding("version", "problem", str(error))]
    except Refused as error:
        if "WRONGTYPE" not in str(error):
            raise
        facts = server.info(connection)  # The key is named below.
    of_memory = memory.examine(connection, facts, scans_keys)
    return [*_of_server(facts), *of_memory, _latency(connection), *_of_data(connection, scans_keys)]
