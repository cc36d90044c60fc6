"""The pages. None of them changes anything."""

from collections.abc import Callable, Iterator
from itertools import islice

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin.web.rendering import admin_of, render
from forkfetch.admin.web.selection import View, position

ROWS = 50


def _offset(request: Request) -> int:
    return position(request.query_params.get("offset") or "0")


def overview(request: Request) -> Response:
    return render(request, "overview.html")


def running(request: Request) -> Response:
    return render(request, "running.html")


def jobs(request: Request) -> Response:
    view, offset = View.of(request.path_params["state"], request.query_params), _offset(request)
    page = admin_of(request).page(view.state, offset=offset, limit=ROWS, **view.filters)
    return render(request, "jobs.html", view=view, page=page, offset=offset)


def job(request: Request) -> Response:
    """By its jid. A link from a list adds where the job was, which spares the search."""
    admin, query = admin_of(request), request.query_params
    jid, found = query.get("jid", "").strip(), None
    if "state" in query:
        view = View.of(query["state"], query)
        found = next(iter(view.redeem(admin, [f"{_offset(request)}:{jid}"])), None)
    if found is None and (found := admin.job(jid) if jid else None) is None:
        raise HTTPException(404, f"No job has the jid {jid[:200]!r}. One that has succeeded is not kept.")
    return render(request, "job.html", job=found, queue=query.get("queue", ""))


def _paged(request: Request, template: str, read: Callable[..., Iterator[object]]) -> Response:
    offset = _offset(request)
    rows = list(islice(read(offset=offset), ROWS + 1))
    return render(request, template, rows=rows[:ROWS], offset=offset, next=offset + ROWS if rows[ROWS:] else None)


def locks(request: Request) -> Response:
    return _paged(request, "locks.html", admin_of(request).locks)


def limits(request: Request) -> Response:
    return _paged(request, "limits.html", admin_of(request).limits)


def cron(request: Request) -> Response:
    return render(request, "cron.html", crons=admin_of(request).crons())


def doctor(request: Request) -> Response:
    return render(request, "doctor.html", findings=admin_of(request).doctor())
