"""What the app's import leaves that a fork cannot share safely. Some is put right, and the rest warned of at boot."""

import os
import random
import sys
import threading
from types import ModuleType

from forkfetch.api.registry import JobRegistry
from forkfetch.logs import app_handlers, log_queues
from forkfetch.logs.logger import log
from forkfetch.master import app_processes

_QUEUE_FEEDER = "QueueFeederThread"


def mend_in_child() -> None:
    if "numpy.random" in sys.modules:  # Python does this for its own `random`.
        sys.modules["numpy.random"].seed()
    if "multiprocessing.util" in sys.modules:  # As in its own forks: queues start afresh, and proxies connect again.
        sys.modules["multiprocessing.util"]._run_after_forkers()
    app_processes.mend_in_child()
    log_queues.mend_in_child()
    app_handlers.mend_in_child()


def warn_of_threads() -> None:
    for thread in threading.enumerate():
        is_harmless = (
            thread.name.startswith("forkfetch")
            or thread.name == _QUEUE_FEEDER
            or type(thread).__module__ == "concurrent.futures.process"  # Each worker's executor starts its own.
            or log_queues.listener_of(thread)
        )
        if thread is not threading.current_thread() and not is_harmless:
            log.warning(
                "Thread %r is running, but workers will not have it, and a lock that it holds can hang them. "
                "Start it in @app.on_worker_start, or use --no-preload.",
                thread.name,
            )


def _is_generator(cls: type) -> bool:
    if issubclass(cls, random.Random):
        return not issubclass(cls, random.SystemRandom)
    return cls.__name__ in ("Generator", "RandomState") and cls.__module__.startswith(("numpy.", "torch"))


def warn_of_generators(registry: JobRegistry) -> None:
    """The globals of the app's own modules. One may have been seeded on purpose, so it is left as it is."""
    packages = {str(getattr(job.function, "__module__", "")).partition(".")[0] for job in registry.jobs.values()}
    here = os.getcwd() + os.sep
    names: dict[int, str] = {}
    for module_name, module in list(sys.modules.items()):
        variables = vars(module) if type(module) is ModuleType else {}
        file = variables.get("__file__") or ""
        is_local = file.startswith(here) and not file.startswith((sys.prefix, sys.base_prefix))
        if is_local or module_name.partition(".")[0] in packages:
            found = (item for item in variables.items() if _is_generator(type(item[1])))
            names |= {id(generator): f"{module_name}.{name}" for name, generator in found}
    for name in names.values():
        log.warning(
            "%s is a random generator that was made at import, so all workers start with the same numbers in it. "
            "Make it in @app.on_worker_start, or use --no-preload.",
            name,
        )
