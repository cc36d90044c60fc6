"""A master process, from an app and its settings to the supervisor's loop, and back."""

import contextlib
import gc
import os
import secrets
import socket
from collections.abc import Mapping
from typing import Any

from forkfetch.api.app import App
from forkfetch.logs import logger, output
from forkfetch.logs.logger import log
from forkfetch.master import preload, reloader, resource_limits
from forkfetch.master.children import Forker
from forkfetch.master.embedded import EmbeddedServer
from forkfetch.master.keeper import Keeper
from forkfetch.master.probes import Probes
from forkfetch.master.signals import Signals, StoppedWhileBooting
from forkfetch.master.supervisor import Supervisor
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.settings import Queues, Settings, misspelt_variables
from forkfetch.system.shared_state import SharedState

_JOBS_IN_BANNER = 20


def run(app: App | str, settings: Settings, given: Mapping[str, Any]) -> None:
    """`given` are the flags or keywords that the settings were read from."""
    to_reloader = reloader.Link.take()
    if settings.reload and to_reloader is None:
        reloader.run(app, settings)
        return
    with contextlib.ExitStack() as cleanup, contextlib.suppress(StoppedWhileBooting):
        signals = cleanup.enter_context(Signals())
        cleanup.enter_context(output.own_title("booting"))
        forker = Forker(signals, f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(6)}")
        with signals.abort_on_stop():
            target, manifest = preload.load(app, settings, forker)
        settings, ignored = settings.with_late(manifest.variables, given)
        if settings.is_concurrent:
            resource_limits.provide_for(settings)
        logger.configure(settings.log_level, settings.log_format)
        cleanup.callback(output.restore)
        output.never_wait(settings.beat)
        context = _assemble(settings, target, manifest, forker.identity)
        keeper, embedded = cleanup.enter_context(Keeper(forker)), None
        if context.address.embedded:
            embedded = cleanup.enter_context(EmbeddedServer(context.address, forker, keeper))
        if to_reloader is not None:
            to_reloader.report(context.address.embedded)
        _announce(context, manifest)
        for warning in (*manifest.warnings, *context.queues.warnings(manifest.queues), *ignored, *misspelt_variables()):
            log.warning("%s", warning)
        preload.prepare_to_fork(target, forker)
        cleanup.callback(gc.unfreeze)
        probes = cleanup.enter_context(Probes(context, forker)) if settings.http else None
        Supervisor(context, signals, forker, keeper, embedded, probes).run()


def _assemble(settings: Settings, target: App | str, manifest: preload.Manifest, identity: str) -> ProcessContext:
    declared = tuple(manifest.queues)
    return ProcessContext(
        target=target,
        settings=settings,
        queues=settings.queues or Queues(declared, (1,) * len(declared) if len(declared) > 1 else None),
        address=preload.find_redis(target, settings, manifest),
        identity=identity,
        master_pid=os.getpid(),
        shared=SharedState(settings.workers, settings.threads + settings.coroutines if settings.is_concurrent else 0),
        largest_stored=manifest.largest_stored,
        finish_hooks=manifest.finish_hooks,
        jobs=manifest.jobs,
        crons=manifest.crons,
    )


def _announce(context: ProcessContext, manifest: preload.Manifest) -> None:
    jobs = ", ".join(list(manifest.jobs)[:_JOBS_IN_BANNER]) or "none"
    if len(manifest.jobs) > _JOBS_IN_BANNER:
        jobs += f" and {len(manifest.jobs) - _JOBS_IN_BANNER} more"
    log.info("Starting forkfetch as %s", context.identity)
    log.info("  Redis:   %s", context.address)
    if context.address.namespace:
        log.info("  Keys:    %s (the namespace %s)", context.address.keys.prefix, context.address.namespace)
    log.info("  Queues:  %s", context.queues)
    settings = context.settings
    each = f", each with room for {settings.threads} plain and {settings.coroutines} async jobs"
    log.info("  Workers: %d%s", settings.workers, each if settings.is_concurrent else "")
    log.info("  Jobs:    %s", jobs)
    if context.address.embedded:
        log.warning(
            "No Redis URL is set, so jobs are kept by %s. It is for development: no other host can reach it, and its "
            "jobs are lost with that folder. Set REDIS_URL in production.",
            context.address,
        )
    if settings.max_jobs and settings.max_jobs < max(settings.threads, settings.coroutines):
        log.warning("No worker will fill its room, as --max-jobs replaces it after %d jobs.", settings.max_jobs)
