"""Doctor's checks of apps that share a Redis: jobs in a namespace that nobody serves, and apps on one queue."""

import contextlib
from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from forkfetch.admin.finding import Finding
from forkfetch.admin.formatting import clipped, counted
from forkfetch.admin.overview import overview
from forkfetch.store import namespaces, stats
from forkfetch.store.connection import Connection
from forkfetch.store.connection.errors import StoreError

_MOST_SHOWN = 3


def _stranded(connection: Connection) -> int:
    if any(process.beat for process in stats.processes(connection)):  # Sidekiq's count too.
        return 0
    state = overview(connection)
    return sum(each.depth + each.waiting for each in state.queues) + state.scheduled + state.retrying


def _of_namespace(name: str, jobs: int) -> Finding:
    if name:
        found = f"The namespace {name!r} has {counted(jobs, 'job')} and no master."
        return Finding("namespaces", "warning", f"{found} Start one there, or correct its producers' namespace.")
    found = f"The keys with no namespace have {counted(jobs, 'job')} and no master."
    return Finding(
        "namespaces",
        "warning",
        f"{found} Drain them with a master that has none, and give their producers the namespace.",
    )


def other_namespaces(connection: Connection) -> list[Finding]:
    """Only a warning, since they may be another team's. Those that this user may not read are passed over."""
    findings = []
    with contextlib.suppress(StoreError):
        for name in namespaces.others(connection):
            with contextlib.suppress(StoreError), Connection(connection.address.within(name)) as other:
                findings += [_of_namespace(name, jobs)] if (jobs := _stranded(other)) else []
    return findings


class _Code(NamedTuple):
    """One master stands for all that have the same jobs and queues."""

    identity: str
    queues: tuple[str, ...]
    jobs: dict[str, str]

    def unknown_to(self, other: "_Code", queue: str) -> set[str]:
        """If it declares no job on that queue, any may be sent there."""
        return ({name for name, own in self.jobs.items() if own == queue} or self.jobs.keys()) - other.jobs.keys()


def _some(names: Collection[str]) -> str:
    shown = ", ".join(clipped(name, 80) for name in sorted(names)[:_MOST_SHOWN])
    return shown + (f" and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else "")


def _compare(one: _Code, other: _Code) -> Iterator[Finding]:
    shared = [queue for queue in one.queues if queue in other.queues]
    lacks = {
        code.identity: {name for queue in shared for name in rival.unknown_to(code, queue)}
        for code, rival in ((one, other), (other, one))
    }
    gaps = [f"{identity} lacks {_some(names)}" for identity, names in lacks.items() if names]
    risk = f"{', and '.join(gaps)}. Both serve {_some(shared)}, and a job fails on a master that lacks it."
    if len(gaps) == 2:
        yield Finding(
            "apps", "problem", f"Masters of different apps: {risk} Give each app a namespace, or its own queues."
        )
    elif gaps:
        yield Finding(
            "apps", "warning", f"{risk} Finish the deploy or, if they are different apps, give each a namespace."
        )


def apps_on_one_queue(connection: Connection) -> list[Finding]:
    masters = [each for each in stats.processes(connection) if each.entry and each.beat and not each.quiet]
    declared = stats.declared_jobs(connection, [master.identity for master in masters])
    codes = {
        (master.advert.queues, frozenset(jobs.items())): _Code(master.identity, master.advert.queues, jobs)
        for master, jobs in zip(masters, declared, strict=True)
        if jobs  # An earlier release does not say.
    }
    findings = [finding for pair in combinations(codes.values(), 2) for finding in _compare(*pair)]
    return sorted(findings, key=lambda finding: finding.level != "problem")[:_MOST_SHOWN]
