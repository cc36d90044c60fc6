"""The app's log handlers whose sockets and files every process of a master writes to."""

import contextlib
import io
import logging.handlers
import os
import socket
import ssl
from collections.abc import Iterator

from forkfetch.logs import log_queues, logger


def _in_use() -> set[logging.Handler]:
    """With those behind a queue or a buffer."""
    found = {*logger.handlers(), *log_queues.handlers_in_each_process()}
    return found | {each.target for each in found if isinstance(each, logging.handlers.MemoryHandler) and each.target}


def descriptors() -> Iterator[int]:
    """Not those under TLS, whose server hangs up as soon as a second process writes."""
    for handler in _in_use():
        for held in list(vars(handler).values()):
            if isinstance(held, socket.socket | io.IOBase) and not isinstance(held, ssl.SSLSocket):
                with contextlib.suppress(OSError, ValueError):  # It is closed, or is no file.
                    yield held.fileno()


def mend_in_child() -> None:
    """A SocketHandler would lose the record at which it found its TLS connection dead."""
    for handler in _in_use():
        if isinstance(handler, logging.handlers.SocketHandler) and isinstance(handler.sock, ssl.SSLSocket):
            handler.sock.close()
            handler.sock = None


def _rotates_alone(handler: logging.Handler) -> bool:
    """A subclass with an `emit` of its own may take a lock between processes there."""
    if isinstance(handler, logging.handlers.RotatingFileHandler) and not (handler.maxBytes and handler.backupCount):
        return False
    return type(handler).emit is logging.handlers.BaseRotatingHandler.emit


def rotating_files() -> set[str]:
    """A file that is named after this process is its own."""
    files = (each.baseFilename for each in _in_use() if isinstance(each, logging.FileHandler) and _rotates_alone(each))
    return {file for file in files if str(os.getpid()) not in os.path.basename(file)}


def warning_of_rotation(file: str) -> str:
    return (
        f"{file} has a rotating log handler. Each process will rotate it by itself, which loses lines. "
        "Use logging.handlers.WatchedFileHandler, and have logrotate rotate the file."
    )
