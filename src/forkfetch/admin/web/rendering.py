"""From a template to a page. Whatever a template prints is escaped, and its control characters are spelled out."""

import operator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from forkfetch.admin import formatting
from forkfetch.admin.api import Admin
from forkfetch.admin.changes import DELETABLE, RETRIABLE
from forkfetch.admin.web.selection import ticket
from forkfetch.runtime.logs import printable

_NOTICE_COOKIE = "forkfetch_notice"
_LONGEST_NOTICE = 300


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(deletable=DELETABLE, retriable=RETRIABLE, ticket=ticket)
_templates.tests["holding"] = operator.contains
_templates.filters.update(
    arguments=formatting.arguments,
    clipped=formatting.clipped,
    counted=formatting.counted,
    date=formatting.date,
    error=formatting.error,
    number="{:,.15g}".format,
    relative=formatting.relative,
    span=formatting.span,
    stored=formatting.stored,
)


def admin_of(request: Request) -> Admin:
    admin: Admin = request.app.state.admin
    return admin


def link(request: Request, path: str, **query: object) -> str:
    """Under wherever the dashboard is mounted."""
    given = urlencode({name: value for name, value in query.items() if value})
    return quote(request.scope.get("root_path", "").rstrip("/") + path) + (f"?{given}" if given else "")


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    if "overview" not in values:
        values["overview"] = admin_of(request).status()
    notice = "" if "poll" in request.query_params else unquote(request.cookies.get(_NOTICE_COOKIE, ""))
    page = _templates.get_template(template).render(
        values, link=partial(link, request), token=request.state.token, notice=notice
    )
    response = HTMLResponse(page, status, {"Cache-Control": "no-store"})
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


def redirect(url: str, notice: str) -> Response:
    """The next page shows `notice`, once."""
    response = RedirectResponse(url, 303)
    text = quote(formatting.clipped(notice, _LONGEST_NOTICE), safe="")
    response.set_cookie(_NOTICE_COOKIE, text, max_age=60, httponly=True, samesite="strict")
    return response
