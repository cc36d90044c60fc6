"""Master: from an app and its settings to its running processes, and back."""

import contextlib
import gc
import os
import secrets
import socket
import threading
from collections.abc import Mapping, Sequence

from setproctitle import getproctitle, setproctitle

from forkfetch.api.app import App
from forkfetch.api.values import Duration
from forkfetch.errors import ConfigError
from forkfetch.master import preload
from forkfetch.master.children import Forker
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.probes import Probes
from forkfetch.master.signals import Signals, StoppedWhileBooting
from forkfetch.master.supervisor import Supervisor
from forkfetch.runtime import logs
from forkfetch.runtime.logs import log
from forkfetch.runtime.process_context import ProcessContext, show_state
from forkfetch.runtime.settings import Queues, Settings
from forkfetch.runtime.shared_state import SharedState
from forkfetch.store.connection import address

_JOBS_IN_BANNER = 20


class Master:
    """Forks and supervises workers. Each keyword is the flag of that name, and falls back on the environment."""

    def __init__(
        self,
        app: App | str,
        /,
        *,
        workers: int | None = None,
        queues: str | Sequence[str] | Mapping[str, int] | None = None,
        burst: bool | None = None,
        redis_url: str | None = None,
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
        self._settings = Settings.read(locals())
        self._target = app
        if not isinstance(app, App | str):
            raise ConfigError(f"Master takes an App or its module's name, not a {type(app).__name__}.")
        if self._settings.no_preload and isinstance(app, App):
            raise ConfigError('no_preload needs the name of a module to import, as in Master("app.jobs", ...).')

    def serve(self) -> None:
        """Run until TERM or INT, or with `burst` until nothing is left to do. Call it on the main thread."""
        if threading.current_thread() is not threading.main_thread():
            raise ConfigError("Master.serve() handles signals and forks, so call it on the main thread.")
        with contextlib.ExitStack() as cleanup, contextlib.suppress(StoppedWhileBooting):
            signals = cleanup.enter_context(Signals())
            cleanup.callback(setproctitle, getproctitle())
            show_state("booting")
            forker = Forker(signals)
            with signals.abort_on_stop():
                target, manifest = preload.load(self._target, self._settings, forker)
            logs.configure(self._settings.log_level, self._settings.log_format)
            context = self._assemble(target, manifest)
            embedded = None
            if context.address.embedded:
                embedded = cleanup.enter_context(EmbeddedServer(context.address, forker))
            self._announce(context, manifest)
            preload.prepare_to_fork(target, forker)
            cleanup.callback(gc.unfreeze)
            probes = cleanup.enter_context(Probes(context, forker)) if self._settings.http else None
            Supervisor(context, signals, forker, embedded, probes).run()

    def _assemble(self, target: App | str, manifest: preload.Manifest) -> ProcessContext:
        settings, declared = self._settings, tuple(manifest.queues)
        return ProcessContext(
            target=target,
            settings=settings,
            queues=settings.queues or Queues(declared, (1,) * len(declared) if len(declared) > 1 else None),
            address=address.resolve(settings.redis_url, manifest.redis_url),
            identity=f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(6)}",
            master_pid=os.getpid(),
            shared=SharedState(settings.workers),
        )

    def _announce(self, context: ProcessContext, manifest: preload.Manifest) -> None:
        jobs = ", ".join(manifest.jobs[:_JOBS_IN_BANNER]) or "none"
        if len(manifest.jobs) > _JOBS_IN_BANNER:
            jobs += f" and {len(manifest.jobs) - _JOBS_IN_BANNER} more"
        log.info("Starting forkfetch as %s", context.identity)
        log.info("  Redis:   %s%s", context.address, " (no Redis URL is set)" if context.address.embedded else "")
        log.info("  Queues:  %s", context.queues)
        log.info("  Workers: %d", context.settings.workers)
        log.info("  Jobs:    %s", jobs)
        if not manifest.jobs:
            log.warning("The app has no jobs. Import their modules from its own, or list them in App(include=[...]).")
