"""Importing the app before the first fork or, under --no-preload, only learning what the master must know."""

import gc
import os
import threading

import msgspec

from forkfetch.api.app import App
from forkfetch.errors import ConfigError
from forkfetch.master.children import Forker
from forkfetch.runtime import loader
from forkfetch.runtime.logs import log
from forkfetch.runtime.settings import Settings
from forkfetch.store.notices import Heard


class Manifest(msgspec.Struct):
    jobs: list[str]
    queues: list[str]
    redis_url: str | None
    largest_stored: int
    heard: dict[str, Heard | None]


def _manifest(app: App) -> Manifest:
    jobs = app._registry.jobs
    queues = {job.queue for job in jobs.values()} | app._registry.extra_queues
    largest = app._registry.payload_limits.largest_stored
    heard = {name: app._registry.heard(job) for name, job in jobs.items()}
    return Manifest(sorted(jobs), sorted(queues) or ["default"], app._client.url, largest, heard)


def load(target: App | str, settings: Settings, forker: Forker) -> tuple[App | str, Manifest]:
    if not settings.no_preload:
        app = loader.load(target)
        return app, _manifest(app)

    read_end, write_end = os.pipe()

    def report() -> None:
        answer: Manifest | str
        try:
            answer = _manifest(loader.load(target))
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
    return target, answer


def prepare_to_fork(target: App | str, forker: Forker) -> None:
    if isinstance(target, App):
        forker.before_fork = target._registry.before_fork
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.name.startswith("forkfetch"):
            log.warning(
                "Thread %r is running, but workers will not have it, and a lock that it holds can hang them. "
                "Start it in @app.on_worker_start, or use --no-preload.",
                thread.name,
            )
    gc.collect()
    gc.freeze()  # The collector would otherwise write to every page that the workers share.
