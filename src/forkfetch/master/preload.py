"""Importing the app before the first fork or, under --no-preload, only learning what the master must know."""

import gc
import os
import sys

import msgspec

from forkfetch.api.app import App
from forkfetch.errors import ConfigError
from forkfetch.logs import app_handlers, log_queues
from forkfetch.logs.logger import log
from forkfetch.master import app_processes, inheritance
from forkfetch.master.app_connections import AppConnections
from forkfetch.master.children import Forker
from forkfetch.producer import scheduling
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.redis.address import Address
from forkfetch.redis.choices import RedisChoice, resolve
from forkfetch.redis.credentials import Credentials
from forkfetch.system import loader
from forkfetch.system.settings import Settings

_UNNAMED = "?"
_OWN_MODULE = (
    "Under --no-preload the master needs the credentials function without the app. Make it a plain function at the "
    "top of a module that does not import the app."
)


class Manifest(msgspec.Struct):
    jobs: dict[str, str]  # Each one's queue.
    queues: list[str]
    redis: RedisChoice
    largest_stored: int
    finish_hooks: dict[str, FinishHooks | None]
    warnings: list[str]
    variables: dict[str, str]  # Those of ours that the import has set.
    crons: list[str]
    log_level: int  # What the import has set on our logger.


def _import(target: App | str) -> tuple[App, Manifest]:
    before = dict(os.environ)
    app = loader.load(target)
    ours = (name for name in os.environ if name.startswith("FORKFETCH_") or name == "REDIS_URL")
    variables = {name: os.environ[name] for name in ours if os.environ[name] != before.get(name)}
    jobs = app._registry.jobs
    queues = {job.queue for job in jobs.values()} | app._registry.extra_queues
    largest = app._registry.payload_limits.largest_stored
    finish_hooks = {name: app._registry.finish_hooks(job) for name, job in jobs.items()}
    declared, redis, warnings = {name: jobs[name].queue for name in sorted(jobs)}, app._client.redis, app._warnings()
    warnings = [*warnings, *map(app_handlers.warning_of_rotation, sorted(app_handlers.rotating_files()))]
    crons = list(scheduling.declared_ids(app._registry).values())
    return app, Manifest(
        declared, sorted(queues) or ["default"], redis, largest, finish_hooks, warnings, variables, crons, log.level
    )


def _path_of(function: Credentials) -> str:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is function else _UNNAMED


def find_redis(target: App | str, settings: Settings, manifest: Manifest) -> Address:
    """Under --no-preload the master imports the credentials function alone, which must not bring the app with it."""
    if isinstance(target, App):
        return resolve(settings.redis, manifest.redis)
    loader.look_in_current_folder()
    module, imported = loader.module_name(target), set(sys.modules)
    try:
        address = resolve(settings.redis, manifest.redis)
    except ConfigError as error:
        is_ours = manifest.redis.credentials == _UNNAMED and str(error).startswith("credentials")
        raise ConfigError(_OWN_MODULE) if is_ours else error from None
    if module in sys.modules.keys() - imported:
        raise ConfigError(_OWN_MODULE)
    return address


def load(target: App | str, settings: Settings, forker: Forker) -> tuple[App | str, Manifest]:
    if not settings.no_preload:
        return _import(target)

    read_end, write_end = os.pipe()

    def report() -> None:
        answer: Manifest | str
        try:
            _, answer = _import(target)
            if callable(function := answer.redis.credentials):
                answer.redis = answer.redis._replace(credentials=_path_of(function))
        except ConfigError as error:
            answer = str(error)
        with open(write_end, "wb") as pipe:
            pipe.write(msgspec.json.encode(answer) + b"\n")

    importer = forker.fork("importer", report)
    try:
        os.close(write_end)
        with open(read_end, "rb") as pipe:
            line = pipe.readline()
    finally:
        ending = importer.stop()
    answer = msgspec.json.decode(line, type=Manifest | str) if line else f"The process importing {target} {ending}."
    if isinstance(answer, str):
        raise ConfigError(answer)
    os.environ.update(answer.variables)
    log.setLevel(answer.log_level)
    return target, answer


def prepare_to_fork(target: App | str, forker: Forker) -> None:
    gc.collect()
    gc.unfreeze()  # What the app has frozen could not be found.
    app_processes.note()
    connections = AppConnections()
    hooks = target._registry.before_fork if isinstance(target, App) else []
    forker.before_fork = [connections.before_hooks, *hooks, app_processes.note, connections.after_hooks]
    forker.close_in_child.insert(0, connections.cut_in_child)
    if isinstance(target, App):
        inheritance.warn_of_generators(target._registry)
    log_queues.note_listeners()
    inheritance.warn_of_threads()
    gc.freeze()  # The collector would otherwise write to every page that the workers share.
