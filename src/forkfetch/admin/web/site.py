"""The dashboard as an ASGI app."""

from collections.abc import Iterable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from forkfetch.admin.api import Admin
from forkfetch.admin.web import actions, pages
from forkfetch.admin.web.guards import Guards
from forkfetch.admin.web.rendering import render
from forkfetch.errors import ForkfetchError
from forkfetch.store.connection.credentials import Credentials


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, title, message = error.status_code, "Not here", error.detail
    elif isinstance(error, ValueError):
        status, title, message = 400, "That cannot be done", str(error)
    else:
        status, title, message = 503, "Trouble with Redis", str(error)
    return render(request, "error.html", status=status, title=title, message=message, overview=None)


def dashboard(
    redis_url: str | None = None,
    *,
    namespace: str | None = None,
    credentials: Credentials | str | None = None,
    password: str | None = None,
    allowed_hosts: Iterable[str] = (),
    behind_login: bool = False,
) -> ASGIApp:
    """An ASGI app, to serve or to mount under any path.

    It answers only this machine unless it has a `password`, or `behind_login` says that the app around it
    lets in nobody but operators. `allowed_hosts` are the host names that it is reached by, besides localhost.
    """
    guards = Guards(password, allowed_hosts, behind_login)
    site = Starlette(
        routes=[
            Route("/", pages.overview),
            Route("/running", pages.running),
            Route("/jobs/{state}", pages.jobs),
            Route("/job", pages.job),
            Route("/cron", pages.cron),
            Route("/locks", pages.locks),
            Route("/limits", pages.limits),
            Route("/doctor", pages.doctor),
            Route("/jobs/{state}/{verb}", actions.change_jobs, methods=["POST"]),
            Route("/queues/pause", actions.pause, methods=["POST"]),
            Route("/queues/resume", actions.resume, methods=["POST"]),
            Route("/locks/release", actions.release_lock, methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(guards.around)],
        exception_handlers=dict.fromkeys((404, ValueError, ForkfetchError), _explain),
    )
    site.state.admin = Admin(redis_url, namespace=namespace, credentials=credentials)
    return site
