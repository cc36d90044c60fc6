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
from forkfetch.admin.web import actions
from forkfetch.admin.web.guards import Guards
from forkfetch.admin.web.pages import batches, history, jobs, system
from forkfetch.admin.web.rendering import problem_page, trouble_in
from forkfetch.errors import ForkfetchError
from forkfetch.redis.credentials import Credentials


def _explain(request: Request, error: Exception) -> Response:
    """A page about a form leads back to where that was."""
    values = {} if request.method == "GET" else {"poll": getattr(request.state, "back", "/")}
    if isinstance(error, ForkfetchError):
        message = f"This request changed nothing. {error}" if values else str(error)
        return problem_page(request, 503, "Trouble with Redis", message, trouble=trouble_in(error), **values)
    if values or not isinstance(error, HTTPException):
        values["not_live"] = "Nothing on this page can change."
    if isinstance(error, HTTPException):
        return problem_page(request, error.status_code, "Not here", error.detail, **values)
    return problem_page(request, 400, "That cannot be done", str(error), **values)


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
            Route("/", history.overview),
            Route("/history", history.everything),
            Route("/name", history.job_name),
            Route("/queue", history.queue),
            Route("/running", jobs.running),
            Route("/jobs/{state}", jobs.listed),
            Route("/groups/{state}", jobs.groups),
            Route("/job", jobs.one),
            Route("/batches", batches.listed),
            Route("/batch", batches.one),
            Route("/cron", system.cron),
            Route("/locks", system.held_locks),
            Route("/limits", system.limits),
            Route("/doctor", system.checks),
            Route("/job/cancel", actions.cancel_job, methods=["POST"]),
            Route("/batch/cancel", actions.cancel_batch, methods=["POST"]),
            Route("/cron/run", actions.run_schedule, methods=["POST"]),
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
