"""Which jobs a page shows, and finding again those that it showed."""

from collections.abc import Iterable
from dataclasses import dataclass

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from forkfetch.admin.api import Admin
from forkfetch.admin.job_info import STATES, JobInfo, State

_DRIFT = 250  # How far a job is first looked for, on either side of where it was seen.


def position(text: str) -> int:
    if not (text.isdecimal() and len(text) < 15):
        raise ValueError(f"{text[:40]!r} is not a position in a list.")
    return int(text)


def ticket(job: JobInfo) -> str:
    return f"{job._rank}:{job.jid}"


@dataclass(frozen=True)
class View:
    """`filters` are keywords of Admin.page."""

    state: State
    filters: dict[str, str]

    @classmethod
    def of(cls, state: str, query: QueryParams) -> "View":
        if state not in STATES:
            raise HTTPException(404, f"A job's state is one of {', '.join(STATES)}.")
        given = {name: query.get(name, "").strip() for name in ("queue", "name", "search")}
        return cls(state, {name: value for name, value in given.items() if value})

    def redeem(self, admin: Admin, tickets: Iterable[str]) -> list[JobInfo]:
        """The jobs that are still in this state. Only an untracked one that has drifted far costs a search."""
        ranks = {jid: position(rank) for rank, _, jid in (each.partition(":") for each in tickets)}
        queue = self.filters.get("queue") if self.state == "queued" else None  # Only there does it change the ranks.
        nearby: dict[str, list[JobInfo]] = {}
        for jid, rank in ranks.items():
            if jid not in nearby:
                for job in admin.page(self.state, queue=queue, offset=max(rank - _DRIFT, 0), limit=2 * _DRIFT).jobs:
                    nearby.setdefault(job.jid, []).append(job)
        found = [_closest(nearby[jid], rank) for jid, rank in ranks.items() if jid in nearby]
        if far := ranks.keys() - nearby.keys():
            found += {job.jid: job for job in admin.jobs(self.state, queue=queue, jids=far) if job.jid in far}.values()
        return found


def _closest(namesakes: list[JobInfo], rank: int) -> JobInfo:
    return min(namesakes, key=lambda job: abs(job._rank - rank))
