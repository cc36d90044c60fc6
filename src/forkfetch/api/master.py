"""Master: running an app's workers from Python."""

import threading
from collections.abc import Mapping, Sequence

from forkfetch.api.app import App
from forkfetch.api.values import Duration
from forkfetch.errors import ConfigError
from forkfetch.redis.credentials import Credentials
from forkfetch.system.settings import Settings


class Master:
    """Forks and supervises workers. Each keyword is the flag of that name, and falls back on the environment."""

    def __init__(
        self,
        app: App | str,
        /,
        *,
        workers: int | None = None,
        threads: int | None = None,
        coroutines: int | None = None,
        loop: str | None = None,
        queues: str | Sequence[str] | Mapping[str, int] | None = None,
        burst: bool | None = None,
        reload: bool | None = None,
        redis_url: str | None = None,
        namespace: str | None = None,
        credentials: Credentials | str | None = None,
        prefetch: int | None = None,
        shutdown_timeout: Duration | None = None,
        heartbeat_ttl: Duration | None = None,
        max_crashes: int | None = None,
        name: str | None = None,
        timeout: Duration | None = None,
        max_jobs: int | None = None,
        max_memory: int | None = None,
        no_preload: bool | None = None,
        http: str | None = None,
        log_level: str | None = None,
        log_format: str | None = None,
        reaper: str | None = None,
        reaper_count: int | None = None,
        reaper_interval: Duration | None = None,
        reaper_timeout: Duration | None = None,
    ) -> None:
        self._given = {name: value for name, value in locals().items() if name != "self"}
        self._settings = Settings.read(self._given)
        self._target = app
        if not isinstance(app, App | str):
            raise ConfigError(f"Master takes an App or its module's name, not a {type(app).__name__}.")
        if self._settings.no_preload and isinstance(app, App):
            raise ConfigError('no_preload needs the name of a module to import, as in Master("app.jobs", ...).')

    def serve(self) -> None:
        """Run until TERM or INT, or with `burst` until nothing is left to do. Call it on the main thread."""
        if threading.current_thread() is not threading.main_thread():
            raise ConfigError("Master.serve() handles signals and forks, so call it on the main thread.")
        from forkfetch.master import process  # Here, so that a producer never imports it.

        process.run(self._target, self._settings, self._given)
