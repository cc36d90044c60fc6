"""The pages of batches."""

from itertools import islice

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin import batches, listing, paging
from forkfetch.admin.filters import Filter
from forkfetch.admin.web.rendering import admin_of, pool_of, render
from forkfetch.admin.web.views import ROWS, Pager
from forkfetch.protocol.browsing import Bookmark
from forkfetch.redis import Connection

_MOST_NOT_ENQUEUED = 10


def listed(request: Request) -> Response:
    ended, after = "ended" in request.query_params, Pager.of(request.query_params).cursor(Bookmark)
    rows, cursor = paging.one_page(pool_of(request), batches.step, ended, cursor=after, least=ROWS)
    return render(request, "batches.html", ended=ended, rows=rows, cursor=cursor)


def _awaiting_recovery(connection: Connection, batch_id: str) -> set[str]:
    return {job.jid for job in listing.matches(connection, "running", Filter(batch=batch_id, awaits_recovery=True))}


def one(request: Request) -> Response:
    pool, name = pool_of(request), request.query_params.get("id", "").strip()
    if not name or (batch := admin_of(request).batch(name)) is None:
        raise HTTPException(404, f"No batch has the id {name[:200]!r}. Its record lasts for a day after its end.")
    after = Pager.of(request.query_params).cursor(Bookmark)
    rows, cursor = paging.one_page(pool, batches.released, name, cursor=after, least=ROWS)
    later = [] if cursor else list(islice(batches.unreleased(pool, name), _MOST_NOT_ENQUEUED + 1))
    rows, has_more = rows + later[:_MOST_NOT_ENQUEUED], len(later) > _MOST_NOT_ENQUEUED
    stranded = pool.read(_awaiting_recovery, name)
    return render(request, "batch.html", batch=batch, rows=rows, cursor=cursor, has_more=has_more, stranded=stranded)
