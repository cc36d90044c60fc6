"""Finding jobs by jid: by their records if they have any, and else by a search."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import msgspec

from forkfetch.admin import listing
from forkfetch.admin.filters import Filter
from forkfetch.admin.job_info import STATE_IN, JobInfo, State
from forkfetch.admin.queries import whereabouts
from forkfetch.protocol import status
from forkfetch.protocol.header import NAMED_BY_CALLER
from forkfetch.redis import Connection

_GENERATED = re.compile("[0-9a-fA-F]{24}")


class EndedJob(msgspec.Struct, frozen=True):
    """`value` is the JSON of its result if it succeeded, and else why it has none."""

    jid: str
    name: str
    status: status.Status
    value: str


def as_generated(jid: str) -> str:
    """In lower case, if it has the form of a generated one."""
    return jid.lower() if _GENERATED.fullmatch(jid) else jid


def ignores_case(job: JobInfo) -> bool:
    """Not so a jid of the caller's, where "A" and "a" are two jobs."""
    header = job._payload.header if job._payload else None
    return header is None or NAMED_BY_CALLER not in header.flags


def _by_record(connection: Connection, jids: list[str]) -> dict[str, JobInfo | None]:
    """The jobs that have records. None stands for a job that is not where its record says."""
    located = ((jid, whereabouts.locate(connection, jid, checks_front=True)) for jid in jids)
    return {
        jid: JobInfo(STATE_IN[seen.found.place.kind], seen.found) if seen.is_there else None
        for jid, seen in located
        if seen
    }


def _tracked(connection: Connection, jids: frozenset[str]) -> dict[str, JobInfo | None]:
    """As `_by_record`, by the jid as it was given."""
    found = _by_record(connection, sorted(filter(str.isprintable, jids)))
    capitals = {jid: lower for jid in jids - found.keys() if (lower := as_generated(jid)) != jid}
    others = _by_record(connection, list(capitals.values()))
    found |= {jid: job for jid, lower in capitals.items() if (job := others.get(lower)) and ignores_case(job)}
    # A record hears of a fetch only when its job is admitted. The working lists are short.
    if moved := frozenset(jid for jid, job in found.items() if job is None):
        found |= {
            job.jid: job for job in listing.matches(connection, "running", Filter(jids=moved)) if job.jid in moved
        }
    return found


def _searched(connection: Connection, state: State | None, wanted: Filter, tracked: set[str]) -> Iterator[JobInfo]:
    """A jid in another letter case counts only where there is no job of the very one, and so comes last."""
    jids = wanted.jids or frozenset()
    unmatched, near = set(jids - tracked), []
    for job in listing.matches(connection, state, wanted):
        if job.jid in jids:
            unmatched.discard(job.jid)
            yield job
        elif ignores_case(job):
            near.append(job)
    lower_case = {jid.lower() for jid in unmatched}
    yield from (job for job in near if job.jid.lower() in lower_case)


def by_jid(connection: Connection, state: State | None, wanted: Filter) -> Iterator[JobInfo]:
    """The jobs of `wanted.jids` that meet the other conditions."""
    if state is not None:
        listing.check_state(state)
    jids = wanted.jids or frozenset()
    tracked = _tracked(connection, jids)
    found = {job.jid: job for job in tracked.values() if job}
    yield from (job for job in found.values() if state in (None, job.state) and wanted.admits(job))
    if rest := frozenset(jid for jid in jids if not tracked.get(jid)):
        searched = _searched(connection, state, replace(wanted, jids=rest), set(tracked))
        yield from (job for job in searched if job.jid not in found)


def first(connection: Connection, jid: str) -> JobInfo | None:
    found = islice(by_jid(connection, None, Filter(jids=frozenset([jid]))), 1)
    return next(iter(listing.with_flags(connection, list(found))), None)


def ended(connection: Connection, jid: str) -> EndedJob | None:
    for each in dict.fromkeys((jid, as_generated(jid))) if jid.isprintable() else ():
        if (report := status.read(connection, each)).status not in (*status.PENDING, "unknown"):
            return EndedJob(each, report.name, report.status, report.value.decode(errors="backslashreplace"))
    return None
