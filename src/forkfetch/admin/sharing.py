"""Doctor's checks of apps that share a Redis: jobs in a namespace that nobody serves, and apps on one queue."""

import contextlib
from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from forkfetch.admin.finding import Finding
from forkfetch.admin.formatting import clipped, counted
from forkfetch.admin.overview import overview
from forkfetch.admin.queries import namespaces
from forkfetch.protocol import stats
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError, Unavailable

_MOST_SHOWN = 3


def _has_master(connection: Connection) -> bool:
    return any(process.beat for process in stats.processes(connection))  # Sidekiq's count too.


def _unserved(connection: Connection) -> str | None:
    state, schedules = overview(connection), stats.schedule_count(connection)
    jobs = sum(each.depth + each.waiting for each in state.queues) + state.scheduled + state.retrying
    if not (work := ", ".join(counted(*each) for each in ((jobs, "job"), (schedules, "schedule")) if each[0])):
        return None
    if name := state.namespace:
        return f"The namespace {name!r} has {work} and no master. Start one there, or correct its producers' namespace."
    fix = "Drain them with a master that has none, and give their producers the namespace."
    return f"The keys with no namespace have {work} and no master. {fix}"


def _others(connection: Connection, warnings: list[str]) -> list[str]:
    names: set[str] = set()
    for address in connection.primaries():
        try:
            names |= namespaces.on_server(address)
        except Unavailable as error:
            warnings.append(f"The namespaces on {address} could not be checked: {error}")
        except StoreError:
            pass
    return sorted(names - {connection.address.namespace})


def other_namespaces(connection: Connection) -> list[Finding]:
    """Only warnings, since they may be another team's. Those that this user may not read are passed over."""
    warnings: list[str] = []
    served = []
    for name in _others(connection, warnings):
        with contextlib.suppress(StoreError), Connection(connection.address.within(name)) as other:
            if _has_master(other):
                served.append(name)
            elif warning := _unserved(other):
                warnings.append(warning)
    if served and not _has_master(connection):
        where = _some([repr(name) if name else "the keys that have none" for name in served])
        warnings.append(f"Other namespaces have masters: {where}. If one is this app's, correct --namespace.")
    return [Finding("namespaces", "warning", warning) for warning in warnings]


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
        fix = "Give each app a namespace or its own queues, or finish the deploy."
        yield Finding("apps", "problem", f"Masters of different apps, or a deploy that renames jobs: {risk} {fix}")
    elif gaps:
        fix = "Finish the deploy or, if they are different apps, give each a namespace."
        yield Finding("apps", "warning", f"{risk} {fix}")


def apps_on_one_queue(connection: Connection) -> list[Finding]:
    masters = [
        each for each in stats.processes(connection, with_work=False) if each.entry and each.beat and not each.quiet
    ]
    declared = stats.declared_jobs(connection, [master.identity for master in masters])
    codes = {
        (master.advert.queues, frozenset(jobs.items())): _Code(master.identity, master.advert.queues, jobs)
        for master, jobs in zip(masters, declared, strict=True)
        if jobs
    }
    findings = [finding for pair in combinations(codes.values(), 2) for finding in _compare(*pair)]
    return sorted(findings, key=lambda finding: finding.level != "problem")[:_MOST_SHOWN]
