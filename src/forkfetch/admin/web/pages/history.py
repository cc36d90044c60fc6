"""The pages that have charts."""

from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin import history
from forkfetch.admin.history import Period, Stretch
from forkfetch.admin.web.charts import chart
from forkfetch.admin.web.rendering import admin_of, pool_of, render
from forkfetch.admin.web.views import Pager, number
from forkfetch.protocol import server, stats

_MOST_KEYS = 20


def _charted(request: Request, kinds: tuple[str, ...], default: Period, **of: str) -> dict[str, Any]:
    pool, query = pool_of(request), request.query_params
    until = number(query["until"], "a time in epoch seconds") if query.get("until") else None
    stretch = Stretch.of(cast(Period, query.get("period") or default), until, pool.read(stats.time))
    total, points = pool.read(history.points, stretch, **of)
    charts = {kind: chart(kind, stretch, points) for kind in kinds}
    used, most = server.memory(pool.read(server.info))
    return {
        "stretch": stretch,
        "total": total,
        "charts": charts,
        "as_list": "list" in query,
        "is_full": used >= most > 0,
    }


def _named(request: Request) -> str:
    if not (name := request.query_params.get("name")):
        raise HTTPException(404, "This page needs a name.")
    return name


def overview(request: Request) -> Response:
    return render(request, "overview.html", overview=admin_of(request).status(), **_charted(request, ("runs",), "1h"))


def everything(request: Request) -> Response:
    pool, query = pool_of(request), request.query_params
    charted = _charted(request, ("runs", "failures", "depth", "wait"), "24h")
    sort, part = query.get("sort") or "failures", query.get("name", "").strip()
    named = [each for each in pool.read(history.jobs, charted["stretch"]) if part.lower() in each.name.lower()]
    rows, cursor = Pager.of(query).slice(history.in_order(named, sort))
    charted |= {"rows": rows, "cursor": cursor, "count": len(named), "sort": sort, "part": part}
    return render(request, "history.html", queues=pool.read(history.queues, charted["stretch"]), **charted)


def job_name(request: Request) -> Response:
    name = _named(request)
    charted = _charted(request, ("runs", "time"), "24h", name=name)
    return render(request, "name.html", name=name, outcomes=history.OUTCOMES, **charted)


def queue(request: Request) -> Response:
    name = _named(request)
    priorities, keys = pool_of(request).read(stats.lanes_of, name)
    charted = _charted(request, ("depth", "wait"), "24h", queue=name)
    charted["overview"] = admin_of(request).status()
    return render(
        request, "queue.html", name=name, priorities=priorities, keys=keys[:_MOST_KEYS], key_count=len(keys), **charted
    )
