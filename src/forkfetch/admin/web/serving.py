"""`forkfetchctl web`."""

import contextlib
from collections.abc import Callable, Sequence

import uvicorn

from forkfetch.admin.web.guards import PASSWORD_ADVICE, is_loopback
from forkfetch.admin.web.site import dashboard
from forkfetch.errors import ConfigError
from forkfetch.redis.choices import RedisChoice
from forkfetch.system.listening import listen


def serve(
    redis: RedisChoice,
    host: str,
    port: int,
    password: str | None,
    allowed_hosts: Sequence[str],
    announce: Callable[[str], None],
) -> None:
    host = host.strip().strip("[]").lower()
    if password is None and not is_loopback(host):
        raise ConfigError(f"To listen on {host or 'every address'}, the dashboard needs a password. {PASSWORD_ADVICE}")
    authority = f"[{host}]" if ":" in host else host
    site = dashboard(**redis._asdict(), password=password, allowed_hosts=[authority, *allowed_hosts])
    config = uvicorn.Config(site, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=5)
    with listen("The dashboard", host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        announce(f"http://{authority}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])
