"""Who may see the dashboard, and which requests may change something. Every request passes through here."""

import base64
import ipaddress
import re
import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import QueryParams
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from forkfetch.errors import ConfigError

TOKEN_COOKIE = "forkfetch_csrf"
PASSWORD_ADVICE = "Set FORKFETCH_WEB_PASSWORD for `forkfetchctl web`, or pass password= to dashboard()."

_LARGEST_FORM = 256 * 1024
_TOKEN = re.compile("[0-9a-f]{32}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?", re.ASCII)
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        challenge = {"WWW-Authenticate": 'Basic realm="forkfetch", charset="UTF-8"'} if status == 401 else None
        self.response = PlainTextResponse(f"{reason}\n", status, challenge)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


def _host_name(authority: str) -> str:
    """Without its port, or "" if it is malformed."""
    match = _HOST.fullmatch(authority.strip().lower())
    return match[1] or match[2] if match else ""


def _given_password(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _is_from_another_site(request: Request) -> bool:
    """The token alone would not do: cookies ignore ports, so any server on this host could read and set it."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower()


async def _read_form(request: Request) -> QueryParams:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise Refusal(413, f"A form may be at most {_LARGEST_FORM:,} bytes.")
    return QueryParams(body)


class Guards:
    def __init__(self, password: str | None, allowed_hosts: Iterable[str], behind_login: bool) -> None:
        if password is not None and not password.strip():
            raise ConfigError("The dashboard's password is empty. Set one, or leave it out to serve only this machine.")
        self.password = password and password.encode()
        self.local_only = password is None and not behind_login
        self.hosts = {"localhost"}
        for host in [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts:
            if not (name := _host_name(urlsplit(host.strip()).netloc or host)):
                raise ConfigError(f"{host!r} is not a host name. Write one like jobs.example.com.")
            if self.local_only and not is_loopback(name):
                raise ConfigError(f"To be reached as {name}, the dashboard needs a password. {PASSWORD_ADVICE}")
            self.hosts.add(name)

    def around(self, app: ASGIApp) -> ASGIApp:
        return BaseHTTPMiddleware(app, self._guard)

    async def _guard(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        held = request.cookies.get(TOKEN_COOKIE, "")
        token = request.state.token = held if _TOKEN.fullmatch(held) else secrets.token_hex(16)
        try:
            self._check_host(request)
            self._check_visitor(request)
            if request.method not in ("GET", "HEAD"):
                request.state.form = await self._checked_form(request, token)
        except Refusal as refusal:
            response: Response = refusal.response
        else:
            response = await proceed(request)
            if token != held:
                response.set_cookie(TOKEN_COOKIE, token, httponly=True, samesite="lax")
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")
        return response

    def _check_host(self, request: Request) -> None:
        """Another site can point a name of its own at this address, but cannot make a number its name."""
        host = _host_name(request.headers.get("host", ""))
        if host not in self.hosts and _address(host) is None:
            raise Refusal(400, "The dashboard does not know this host name. Add it with --allow-host or allowed_hosts.")

    def _check_visitor(self, request: Request) -> None:
        if self.password and not secrets.compare_digest(_given_password(request), self.password):
            raise Refusal(401, "Give the dashboard's password, with any user name.")
        direct = not any(header in request.headers for header in _PROXY_HEADERS)
        if self.local_only and not (direct and request.client and is_loopback(request.client.host)):
            raise Refusal(403, "Without a password, the dashboard answers only its own machine, and no proxy.")

    async def _checked_form(self, request: Request, token: str) -> QueryParams:
        if _is_from_another_site(request):
            raise Refusal(403, "This request came from another site, so nothing was changed.")
        form = await _read_form(request)
        if not secrets.compare_digest(form.get("token", "").encode(), token.encode()):
            raise Refusal(403, "This form is out of date, so nothing was changed. Reload its page, and try again.")
        return form
