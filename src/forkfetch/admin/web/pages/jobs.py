"""The pages of jobs."""

import math
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin import error_groups, listing, locks
from forkfetch.admin.error_groups import Failed
from forkfetch.admin.job_info import JobInfo
from forkfetch.admin.overview import RunningJob
from forkfetch.admin.web.rendering import admin_of, here, pool_of, render, safe_path
from forkfetch.admin.web.views import ROWS, Pager, View, position
from forkfetch.redis import Connection

MOST_GROUPED = 10_000  # Unless all are asked for. By default no more are dead.


def listed(request: Request) -> Response:
    query = request.query_params
    view, since = View.of(request.path_params["state"], query), query.get("at") or position(query.get("offset") or "0")
    page = pool_of(request).read(listing.page, view.state, view.wanted, since, ROWS)
    return render(request, "jobs.html", view=view, page=page)


def groups(request: Request) -> Response:
    if (state := request.path_params["state"]) not in ("dead", "retrying"):
        raise HTTPException(404, "Only dead and retrying jobs have errors.")
    counts_all = "all" in request.query_params
    tally = pool_of(request).read(error_groups.tally, cast(Failed, state), math.inf if counts_all else MOST_GROUPED)
    rows, cursor = Pager.of(request.query_params).slice(tally.groups)
    return render(request, "groups.html", state=state, counts_all=counts_all, tally=tally, rows=rows, cursor=cursor)


def running(request: Request) -> Response:
    state, after = admin_of(request).status(), Pager.of(request.query_params).cursor(tuple[int, str, str])

    def order(run: RunningJob) -> tuple[int, str, str]:
        return round(state.time - run.seconds), run.master, run.worker

    rest = [run for run in state.running if after is None or order(run) > after]
    cursor = order(rest[ROWS - 1]) if rest[ROWS:] else None
    before = len(state.running) - len(rest)
    pool_of(request).read(listing.with_flags, [run.job for run in rest[:ROWS]])
    return render(request, "running.html", overview=state, rows=rest[:ROWS], cursor=cursor, before=before)


def _close_at_hand(connection: Connection, request: Request, jid: str) -> JobInfo | None:
    """Where its link saw it, or with a worker. Neither takes a search of the backlog."""
    query, found = request.query_params, []
    if "ticket" in query:
        found = listing.redeem(connection, View.of(query.get("state", ""), query).state, [query["ticket"]], nearby=True)
    seen = next((job for job in listing.with_flags(connection, found) if job.jid == jid), None)
    return seen or listing.held(connection, jid)


def one(request: Request) -> Response:
    admin, pool, query = admin_of(request), pool_of(request), request.query_params
    jid, back = query.get("jid", "").strip(), safe_path(query.get("back"))
    job, ended = (pool.read(_close_at_hand, request, jid), admin.ended_job(jid)) if jid else (None, None)
    if job is None and jid and (ended is None or ended.status == "dead"):
        job = admin.job(jid)
    if job is None:
        lock = pool.read(locks.find, query["lock"]) if "lock" in query else None
        if ended is None and (lock is None or lock.jid != jid):
            raise HTTPException(404, f"No job has the jid {jid[:200]!r}. Only one with a result is kept once it ends.")
        return render(request, "ended.html", jid=jid, ended=ended, lock=lock)
    shown: dict[str, Any] = {"job": job, "back": back, "checkpoint": admin.checkpoint(job.jid), "run": None}
    if job.state == "running":
        state, text = admin.status(), job.jid.encode()
        run = next((run for run in state.running if text in run.job.raw and run.job.jid == job.jid), None)
        shown |= {"overview": state, "run": run}
    poll = here(request, done=query.get("done"), state=job.state, ticket=listing.ticket(job))
    return render(request, "job.html", poll=poll, **shown)
