"""An app's handlers that hold records back. A fork copies their buffers, and ends the threads that empty queues."""

import contextlib
import logging.handlers
import threading
from collections.abc import Iterator
from typing import Any

from forkfetch.logs import logger

_listeners: dict[int, logging.handlers.QueueListener] = {}  # By the id of the queue.


def listener_of(thread: threading.Thread) -> logging.handlers.QueueListener | None:
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return owner if isinstance(owner, logging.handlers.QueueListener) else None


def _running() -> list[logging.handlers.QueueListener]:
    return list(filter(None, map(listener_of, threading.enumerate())))


def note_listeners() -> None:
    """In the master, once the app is imported."""
    _listeners.update((id(listener.queue), listener) for listener in _running())


def _handlers() -> set[logging.handlers.QueueHandler]:
    return {handler for handler in logger.handlers() if isinstance(handler, logging.handlers.QueueHandler)}


def _crosses_processes(queue: Any) -> bool:
    return type(queue).__module__.startswith("multiprocessing.")


def handlers_in_each_process() -> list[logging.Handler]:
    """Those of the listeners whose work every child does for itself."""
    listeners = (*_listeners.values(), *_running())
    return [handler for each in listeners if not _crosses_processes(each.queue) for handler in each.handlers]


def _buffers() -> Iterator[logging.handlers.BufferingHandler]:
    """Each before the one that it writes to."""
    handler: object
    for handler in (*logger.handlers(), *handlers_in_each_process()):
        while isinstance(handler, logging.handlers.BufferingHandler):
            yield handler
            handler = getattr(handler, "target", None)


def mend_in_child() -> None:
    """A queue of multiprocessing's still leads to the master. For another, the listener's work is done here."""
    for buffering in _buffers():
        buffering.buffer.clear()  # The master writes those lines itself.
    for handler in _handlers():
        if not _crosses_processes(handler.queue) and (listener := _listeners.get(id(handler.queue))):
            vars(handler)["enqueue"] = listener.handle


def _empty(buffers: list[logging.handlers.BufferingHandler]) -> None:
    for buffering in buffers:
        with contextlib.suppress(Exception):  # A broken handler must not cost the others their lines.
            if buffering.buffer:
                buffering.flush()


def flush() -> None:
    """Before a child exits, since it runs none of the exit hooks that do this in a plain program."""
    buffers = [each for each in _buffers() if getattr(each, "flushOnClose", True)]  # While their listeners still run.
    _empty(buffers)  # One may write to a queue.
    for listener in _running():
        if not _crosses_processes(listener.queue):  # There, another process's listener could take its signal to stop.
            listener.stop()
    for handler in _handlers():
        queue: Any = handler.queue
        if _crosses_processes(queue) and hasattr(queue, "join_thread"):
            queue.close()
            queue.join_thread()
    _empty(buffers)
