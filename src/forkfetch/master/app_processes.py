"""The app's subprocesses and process pools. Workers that shared their pipes would read each other's answers."""

import gc
import sys
import weakref
from typing import Any, NoReturn

from forkfetch.logs import logger

_SUBPROCESS = "subprocess", "Popen"
_EXECUTOR = "concurrent.futures.process", "ProcessPoolExecutor"
_POOL = "multiprocessing.pool", "Pool"

_noted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _imported(*kinds: tuple[str, str]) -> tuple[Any, ...]:
    return tuple(getattr(sys.modules[module], name) for module, name in kinds if module in sys.modules)


def _noted_of(kind: tuple[str, str]) -> list[Any]:
    return [each for each in _noted.values() if isinstance(each, _imported(kind))]


def note() -> None:
    """An object refers to its class, so one pass in C finds them all. It skips what gc.freeze has set aside."""
    classes = list(_imported(_SUBPROCESS, _EXECUTOR, _POOL))
    for cls in classes:
        classes.extend(cls.__subclasses__())
    _noted.update({id(each): each for each in gc.get_referrers(*classes) if type(each) in classes})


def answering_subprocesses() -> list[Any]:
    """One that is only written to is safe to share."""
    started = (each for each in _noted_of(_SUBPROCESS) if getattr(each, "pid", None))
    return [each for each in started if each.stdout and not each.stdout.closed and each.poll() is None]


def _refuse_work() -> NoReturn:
    raise RuntimeError(
        "This multiprocessing pool was made before the fork, so a worker cannot use it. "
        "Make it in @app.on_worker_start, or use a ProcessPoolExecutor."
    )


def mend_in_child() -> None:
    """An executor starts no process until it has work. A Pool would start them at once, in every child."""
    for pool in _noted_of(_POOL):
        pool._check_running = _refuse_work
    for each in _noted_of(_EXECUTOR):
        if not logger.role.startswith("worker"):  # The others are killed at a stop, and would leave semaphores.
            each._broken = "Only a worker can use a ProcessPoolExecutor that was made before the fork."
        elif not getattr(each, "_shutdown_thread", True):
            limit = {"max_tasks_per_child": each._max_tasks_per_child} if sys.version_info >= (3, 11) else {}
            arguments = each._max_workers, each._mp_context, each._initializer, each._initargs
            _imported(_EXECUTOR)[0].__init__(each, *arguments, **limit)  # A subclass's own may take other arguments.
    if "multiprocessing.forkserver" in sys.modules:  # Only the parent of a fork server can use it.
        sys.modules["multiprocessing.forkserver"]._forkserver._forkserver_pid = None


def remove_semaphores() -> None:
    """Unless a pool forks, its semaphores are files, and each child that exits would leave its own behind."""
    if locks := sys.modules.get("multiprocessing.synchronize"):
        for finalizer in list(locks.util._finalizer_registry.values()):
            if finalizer._callback is locks.SemLock._cleanup:
                finalizer()  # One of the master's does nothing here.
