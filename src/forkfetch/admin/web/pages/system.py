"""The pages of schedules, locks, limits and the doctor."""

from bisect import bisect_right
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin import doctor, locks, paging, schedules
from forkfetch.admin.finding import Finding
from forkfetch.admin.web.rendering import pool_of, render, trouble_in
from forkfetch.admin.web.views import ROWS, Pager
from forkfetch.errors import ForkfetchError
from forkfetch.protocol import scans, stats
from forkfetch.protocol.browsing import Bookmark


def cron(request: Request) -> Response:
    """Those in the code are all on the first page."""
    pool, pager = pool_of(request), Pager.of(request.query_params)
    search = request.query_params.get("search", "").strip()
    in_code = [] if pager.at else [each for each in pool.read(schedules.in_code) if search.lower() in each.name.lower()]
    rows, cursor = paging.one_page(pool, schedules.set_at_run_time, search, cursor=pager.cursor(Bookmark), least=ROWS)
    return render(request, "cron.html", rows=in_code + rows, cursor=cursor, search=search)


def held_locks(request: Request) -> Response:
    search, after = request.query_params.get("search", "").strip(), Pager.of(request.query_params).cursor(Bookmark)
    rows, cursor = paging.one_page(pool_of(request), locks.step, search, cursor=after, least=ROWS)
    rows = list(paging.once_each(iter(rows), lambda lock: lock.digest))
    return render(request, "locks.html", rows=rows, cursor=cursor, search=search)


def limits(request: Request) -> Response:
    pool, after = pool_of(request), Pager.of(request.query_params).cursor(bytes)
    ids = pool.read(stats.limit_ids)
    rest = ids[bisect_right(ids, after or b"") :]
    cursor = rest[ROWS - 1] if rest[ROWS:] else None
    return render(request, "limits.html", rows=pool.read(stats.limits, rest[:ROWS]), cursor=cursor)


def checks(request: Request) -> Response:
    """It is wanted most when the rest of a page cannot be read."""
    pool, is_asked = pool_of(request), "all" in request.query_params
    shown: dict[str, Any] = {"is_asked": is_asked, "scans_keys": True}
    try:
        shown["scans_keys"] = is_asked or pool.read(scans.has_few_keys)
        shown["findings"] = pool.read(doctor.examine, scans_keys=shown["scans_keys"])
        return render(request, "doctor.html", **shown)
    except ForkfetchError as error:
        shown.setdefault("findings", [Finding("Redis", "problem", str(error))])
        return render(
            request, "doctor.html", status=503, overview=None, message=str(error), trouble=trouble_in(error), **shown
        )
