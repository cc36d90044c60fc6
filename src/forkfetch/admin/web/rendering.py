"""From a template to a page. Whatever a template prints is escaped, and its control characters are spelled out."""

import operator
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from forkfetch.admin import formatting, listing, overview
from forkfetch.admin.api import Admin
from forkfetch.admin.changes import DELETABLE, RETRIABLE
from forkfetch.admin.web import once
from forkfetch.admin.web.views import Pager
from forkfetch.errors import ForkfetchError
from forkfetch.logs.logger import printable
from forkfetch.protocol import stats
from forkfetch.redis.errors import Unavailable
from forkfetch.redis.pool import Pool

_RIGHT_TO_LEFT = re.compile(
    "[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefe\U00010800-\U00010fff\U0001e800-\U0001efff]+"
)
_STRING_OR_WORD = re.compile(f"({formatting.JSON_STRING.pattern}?|{_RIGHT_TO_LEFT.pattern})")


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _in_order(text: str) -> Markup:
    """For JSON. A browser would draw the values beside a right-to-left string in reverse, unless that is set apart."""
    parts = _STRING_OR_WORD.split(text) if _RIGHT_TO_LEFT.search(text) else [text]
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(printable(part)) if _RIGHT_TO_LEFT.search(part) else escape(printable(part))
        for part in parts
    )


def query_text(fields: dict[str, Any]) -> str:
    return urlencode({name: value for name, value in fields.items() if value not in (None, "")}, doseq=True)


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(deletable=DELETABLE, retriable=RETRIABLE, ticket=listing.ticket)
_templates.tests["holding"] = operator.contains
_templates.filters.update(
    {name: getattr(formatting, name) for name in ("arguments", "clipped", "counted", "date", "duration", "error")},
    **{name: getattr(formatting, name) for name in ("meta", "relative", "span", "state", "stored", "timing")},
    in_order=_in_order,
    number="{:,.15g}".format,
    query=query_text,
)


def admin_of(request: Request) -> Admin:
    admin: Admin = request.app.state.admin
    return admin


def pool_of(request: Request) -> Pool:
    return admin_of(request)._pool


def link(request: Request, path: str, **query: object) -> str:
    """Under wherever the dashboard is mounted. `path` may have a query already."""
    given = query_text(query)
    joint = "&" if "?" in path else "?"
    return quote(request.scope.get("root_path", "").rstrip("/")) + path + (joint + given if given else "")


def here(request: Request, **changes: object) -> str:
    """This page's path within the dashboard, with its query but not its notice."""
    path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
    given = query_text({**request.query_params, "done": None, **changes})
    return quote(path) + (f"?{given}" if given else "")


def safe_path(path: str | None) -> str | None:
    """Only what `here` might have made, so that no link or redirect leaves the dashboard."""
    return path if path and re.fullmatch(r"/([\w-]+(/[\w-]+)*)?(\?[\w%+&=.~-]*)?", path, re.ASCII) else None


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    """A page asks for itself again, or for `poll`, unless it says why it is `not_live`."""
    pool, done = pool_of(request), request.query_params.get("done")
    if "overview" not in values:
        values["overview"] = pool.read(overview.overview, in_full=False)
    state = values["overview"]
    defaults = {
        "link": partial(link, request),
        "here": partial(here, request),
        "pager": Pager.of(request.query_params),
        "token": request.state.token,
        "once": secrets.token_hex(8),
        "done": done,
        "notice": once.notice(pool, done, state.time) if done and state else None,
        "open_batches": state and pool.read(stats.open_batches),
        "poll": here(request, done=done),
        "not_live": None,
        "trouble": None,
    }
    return HTMLResponse(
        _templates.get_template(template).render(defaults | values), status, {"Cache-Control": "no-store"}
    )


def trouble_in(error: ForkfetchError) -> str:
    """In few words."""
    return "Redis is down" if isinstance(error, Unavailable) else "Redis refuses"


def problem_page(request: Request, status: int, title: str, message: str, **values: Any) -> Response:
    """One that Redis is not asked for."""
    return render(request, "error.html", status=status, title=title, message=message, overview=None, **values)
